"""Embeds a data set with Ray Data, with an Encoder on each GPU of a machine or a cluster.

It reads Parquet files that have a `text` column, and writes their rows, in any order, with an `embedding` column.
A text past the model's limit is cut. On a cluster, both paths must be on storage that every machine shares.

pip install . "ray[data]"
python examples/python/ray_index.py documents/ index/      # on this machine, or the cluster in RAY_ADDRESS
CUSHARE_DRIVER=sim python examples/python/ray_index.py documents/ index/ --gpus 2      # with no GPU
"""

import argparse
import os

import pyarrow as pa
import ray

import cushare

# Enough for many packs, so that an encoder tokenizes a batch's later texts while its GPU works on the earlier ones.
TEXTS_IN_BATCH = 16384


class Embedder:
    """An encoder cannot be pickled, so each of Ray's actors opens its own. Only tables cross between processes."""

    def __init__(self, model: str) -> None:
        # Ray shows an actor only its own GPU, as device 0.
        self.encoder = cushare.Encoder(model, truncate=True)

    def __call__(self, batch: pa.Table) -> pa.Table:
        vectors = self.encoder.embed(batch["text"].to_pylist(), prompt_name="document")
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), self.encoder.dimensions)
        return batch.append_column("embedding", column)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("documents", help="a Parquet file, or a folder of them")
    parser.add_argument("index", help="the folder to write, which must not exist")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder")
    parser.add_argument("--gpus", type=int, help="how many GPUs a local Ray has, if it cannot tell")
    options = parser.parse_args()

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(num_gpus=options.gpus, include_dashboard=False)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if not gpus:
        parser.error("Ray has no GPU: to use the simulator, set CUSHARE_DRIVER=sim and pass --gpus 2")

    embedded = ray.data.read_parquet(options.documents).map_batches(
        Embedder,
        fn_constructor_args=[options.model],
        compute=ray.data.ActorPoolStrategy(size=gpus),
        num_gpus=1,
        # Otherwise each actor reserves a CPU, and with no more CPUs than GPUs the reading never starts.
        num_cpus=0,
        batch_size=TEXTS_IN_BATCH,
        batch_format="pyarrow",
    )
    # Ray's default is to append, so that a second run would index every text twice.
    embedded.write_parquet(options.index, mode=ray.data.SaveMode.ERROR)
    ray.shutdown()


if __name__ == "__main__":
    main()
