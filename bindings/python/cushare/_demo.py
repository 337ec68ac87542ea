"""`python -m cushare demo`: embeds sentences from several threads, checks each vector, and shows a search."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import cushare
from cushare import _dense

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = (
    "The night train to Vienna is running forty minutes behind schedule.",
    "Signal faults have held up services across the rail network all morning.",
    "Ferries to the island stop sailing when the wind passes gale force.",
    "Cyclists may take the towpath as far as the old mill.",
    "Simmer the lentils with onion and cumin until they fall apart.",
    "A sourdough loaf needs a hot oven and plenty of steam.",
    "The soup needs more salt.",
    "Green tea turns bitter if the water is too hot.",
    "Restart the router if your laptop cannot reach the internet.",
    "The backup runs at midnight, and keeps thirty days of history.",
    "A graphics card does thousands of small sums at the same time.",
    "Never use the same password on two sites.",
    "Our puppy chews the furniture whenever we leave the house.",
    "Cats sleep for most of the day and hunt at dusk.",
    "Swallows fly south before the first frost.",
    "Tomato plants want full sun and a deep watering twice a week.",
    "The central bank raised interest rates to slow rising prices.",
    "Rents in the city centre have doubled in ten years.",
    "She scored the winning goal in the last minute of the final.",
    "Stretch gently after a long run to ease sore legs.",
    "The telescope found a planet circling a nearby star.",
    "Heavy rain is expected in the hills by Thursday evening.",
    "The museum shows Dutch paintings from the seventeenth century.",
    "He practises the cello for an hour before breakfast.",
)
QUERIES = ("Why is my wifi down?", "My dog keeps wrecking the sofa", "What is being done about inflation?")
# How closely a text's vector must agree with the one that it gets in other company.
LEAST_COSINE = 0.9999


def _choose_driver() -> None:
    """Falls back to the simulator, unless the user chose a driver. A process has one driver, so a child looks."""
    if os.environ.get("CUSHARE_DRIVER"):
        return
    probe = (
        "import cushare\ntry: cushare.Context.primary()\nexcept (cushare.NoDriverError, cushare.NoDeviceError): exit(3)"
    )
    if subprocess.run([sys.executable, "-c", probe], check=False, capture_output=True).returncode == 3:
        print("There is no usable GPU here. `python -m cushare doctor` says why.")
        cushare.use_driver("sim")


def _is_simulated() -> bool:
    try:
        cushare.Simulator()
    except cushare.CudaError:
        return False
    return True


def _search(
    encoder: cushare.Encoder, threads: int, requests: int | None, simulated: bool
) -> tuple[dict[str, str], int]:
    """Prints a search's results. Returns a report on the threads' calls, and how many were answered wrongly."""
    vectors = encoder.embed(SENTENCES)
    for query, vector in zip(QUERIES, encoder.embed(QUERIES), strict=True):
        scores = vectors @ vector
        print(f"\n  {query}")
        for index in np.argsort(-scores)[:2]:
            print(f"    {scores[index]:5.2f}  {SENTENCES[index]}")

    count = requests or (6 if simulated else 2048)
    shares = [[(thread * count + step) % len(SENTENCES) for step in range(count)] for thread in range(threads)]

    def embed_each(share: list[int]) -> list[_dense.Floats]:
        return [encoder.embed(SENTENCES[index]) for index in share]

    packs_before = encoder.metrics().packs
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(embed_each, shares))
    seconds = time.perf_counter() - start

    total = threads * count
    cosines = np.sum(np.array(results) * vectors[np.array(shares)], axis=-1)
    right = int(np.sum(cosines >= LEAST_COSINE))
    report = {
        "model": f"{MODEL}, in {encoder.precision}",
        "calls": f"{total:,}, of one sentence each, in {encoder.metrics().packs - packs_before:,} packs",
        "match the list's": f"{right:,} of {total:,}",
        "calls a second": "not measured on the CPU" if simulated else f"{total / seconds:,.0f}",
    }
    return report, total - right


def run(threads: int, requests: int | None) -> int:
    _choose_driver()
    ctx = cushare.Context.primary(0)
    simulated = _is_simulated()
    try:
        encoder = cushare.Encoder(MODEL, context=ctx)
    except cushare.NotFoundError as error:
        print(f"The model cannot be downloaded, so this checks a kernel that needs no network.\n  {error}")
        report, wrong = _dense.check(ctx, threads, requests, simulated)
    else:
        if simulated:
            print("The model runs on the CPU, so its speed says nothing about a GPU.")
        with encoder:
            report, wrong = _search(encoder, threads, requests, simulated)

    print()
    for name, value in {"device": cushare.devices()[0].name, "threads": str(threads), **report}.items():
        print(f"  {name:<18} {value}")
    return int(wrong > 0)
