"""`python -m cushare`: its commands are `demo`, `doctor`, `export` and `simulate`."""

import argparse
import logging
import signal
import sys
from pathlib import Path

import cushare
from cushare import _onnxruntime, _simulate


def doctor() -> int:
    """Prints what was found. The status is 1 if there is no GPU to use; all the rest is optional."""
    findings = [*cushare.diagnose(), _onnxruntime.diagnose()]
    print(f"{'cushare':<11} ok       {cushare.__version__}, Python {sys.version.split()[0]}")
    for finding in findings:
        print(f"{finding.topic:<11} {'PROBLEM' if finding.remedy else 'ok':<8} {finding.detail}")
        if finding.remedy:
            print(f"{'':<11} {'remedy':<8} {finding.remedy}")
    return int(any(finding.remedy for finding in findings if finding.topic in ("driver", "devices")))


def export(options: argparse.Namespace) -> int:
    from cushare._export import command

    # So that a job that is cancelled removes its temporary file too.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        command.export(
            options.model,
            options.out,
            dtype=options.dtype,
            pooling=options.pooling,
            normalize=options.normalize,
            max_tokens=options.max_tokens,
        )
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except cushare.CudaError:
        raise
    except Exception as error:
        # A damaged folder makes transformers and the libraries under it raise errors of every kind.
        print(f"error: `{options.model}` cannot be exported: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("out", metavar="OUT.onnx", type=Path, help="the file to write")
    parser.add_argument("--dtype", metavar="{float32,float16}", help="the encoder's type (the weights' own)")
    parser.add_argument(
        "--pooling",
        metavar="MODE[,MODE]",
        type=lambda text: text.split(","),
        help="mean, cls, max, lasttoken, weightedmean or mean_sqrt_len_tokens (the folder's)",
    )
    parser.add_argument(
        "--normalize", action=argparse.BooleanOptionalAction, help="scale embeddings to length 1 (as the folder says)"
    )
    parser.add_argument("--max-tokens", metavar="N", type=_positive, help="the most tokens in a text (the model's)")


def serve(arguments: list[str]) -> int:
    """The server reads its own options, writes its own log, and handles its own signals."""
    logging.getLogger("cushare").disabled = True
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return cushare._native._serve(["cushare", "serve", *arguments])


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, but is {text!r}")
    return int(text)


def main() -> int:
    if sys.argv[1:2] == ["serve"]:
        return serve(sys.argv[2:])
    parser = argparse.ArgumentParser(prog="python -m cushare", description=cushare.__doc__)
    parser.add_argument("--version", action="version", version=cushare.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("serve", help="serve models over HTTP, in OpenAI's, Cohere's and TEI's protocols")
    commands.add_parser("doctor", help="examine the driver, the devices, NVRTC, the kernel cache and ONNX Runtime")
    demo = commands.add_parser("demo", help="embed sentences from many threads, check each vector, and show a search")
    demo.add_argument("--threads", type=_positive, default=8, help="threads, each with one request in flight (8)")
    demo.add_argument("--requests", type=_positive, help="requests per thread (2048 on a GPU, a few on the simulator)")
    _add_export_options(commands.add_parser("export", help="write a Hugging Face model as a packed ONNX file"))
    simulate = commands.add_parser("simulate", help="run a command with the simulator as every library's driver")
    simulate.add_argument("program", metavar="COMMAND")
    simulate.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT")
    options = parser.parse_args()
    try:
        if options.command == "doctor":
            return doctor()
        if options.command == "export":
            return export(options)
        if options.command == "simulate":
            return _simulate.run([options.program, *options.arguments])
        from cushare import _demo

        return _demo.run(options.threads, options.requests)
    except cushare.CudaError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
