"""`python -m cushare`: its commands are `demo`, `doctor`, `serve` and `simulate`."""

import argparse
import logging
import signal
import sys

import cushare
from cushare import _simulate


def doctor() -> int:
    """Prints what was found. The status is 1 if there is no GPU to use; all the rest is optional."""
    findings = [*cushare.diagnose(), cushare.diagnose_onnxruntime()]
    print(f"{'cushare':<11} ok       {cushare.__version__}, Python {sys.version.split()[0]}")
    for finding in findings:
        print(f"{finding.topic:<11} {'PROBLEM' if finding.remedy else 'ok':<8} {finding.detail}")
        if finding.remedy:
            print(f"{'':<11} {'remedy':<8} {finding.remedy}")
    return int(any(finding.remedy for finding in findings if finding.topic in ("driver", "devices")))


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
    simulate = commands.add_parser("simulate", help="run a command with the simulator as every library's driver")
    simulate.add_argument("program", metavar="COMMAND")
    simulate.add_argument("arguments", nargs=argparse.REMAINDER, metavar="ARGUMENT")
    options = parser.parse_args()
    try:
        if options.command == "doctor":
            return doctor()
        if options.command == "simulate":
            return _simulate.run([options.program, *options.arguments])
        from cushare import _demo

        return _demo.run(options.threads, options.requests)
    except cushare.CudaError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
