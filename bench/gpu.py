"""Check Ingot on a GPU, and time it beside PyTorch in one run.

    python gpu.py FOLDER [NAME ...] [--batches 1,64] [--sanitize]

A NAME is bert-base, vit-base or one of torchvision's classifiers; by default there are four. The models are
exported into FOLDER. Each model and batch size has a process of its own; they prepare together, and then
take turns with the GPU. A timed call starts with its input in the GPU's memory and ends when its output is
there. Errors are measured against Ingot on the CPU, and one past its limit fails the run.

PyTorch gets channels-last images, folded batch norms and cuDNN's autotuner. `graph` is its eager kernels
replayed as a CUDA graph, and `compile` is torch.compile with frozen weights, replayed likewise. Neither side
uses TF32. Needs torch, torchvision, transformers, onnx and onnxscript.
"""

import argparse
import copy
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

import gpu_models
import race

ENGINES = ["ingot-16", "eager-16", "graph-16", "compile-16", "ingot-32", "graph-32"]
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
ROUND_SECONDS = 0.04

# One call runs the model and waits, and the other fetches the last result.
Runner = tuple[Callable[[], object], Callable[[], np.ndarray]]
Row = dict[str, dict[str, float]]


def ingot_runner(model: Path, feeds: race.Feeds, bits: int) -> Runner:
    import ingot

    binding = ingot.InferenceSession(model, device="cuda", precision=bits).bind(feeds)
    binding.execute()
    return binding.execute, lambda: np.asarray(binding.outputs()[0])


def torch_runner(module: Any, feeds: race.Feeds, mode: str, bits: int) -> Runner:
    import torch

    dtype = torch.float16 if bits == 16 else torch.float32
    module = copy.deepcopy(module).to("cuda", dtype, memory_format=torch.channels_last)
    [x] = [torch.from_numpy(value).cuda() for value in feeds.values()]
    if x.is_floating_point():
        x = x.to(dtype, memory_format=torch.channels_last)
    if mode == "compile":
        module = torch.compile(module, dynamic=False)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            result = module(x)
    torch.cuda.synchronize()
    if mode != "eager":
        with torch.cuda.graph(graph):
            result = module(x)
    wait = torch.cuda.current_stream().synchronize

    def run() -> None:
        _ = module(x) if mode == "eager" else graph.replay()
        wait()

    run()
    return run, lambda: result.float().cpu().numpy()


def median_ms(run: Callable[[], object]) -> float:
    run()
    times: list[float] = []
    while sum(times) < ROUND_SECONDS or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def serve(pipe: Connection, folder: Path, batch: int, engines: list[str]) -> None:
    """Prepares PyTorch, then Ingot once the model is exported, and times each engine that is asked for."""
    import torch
    from torch.fx.experimental.optimization import fuse

    import ingot

    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    module, feeds = gpu_models.build(folder.name), gpu_models.feeds(folder.name, batch)
    if any(isinstance(part, torch.nn.BatchNorm2d) for part in module.modules()):
        module = fuse(module)
    modes = {engine: (engine[:-3], int(engine[-2:])) for engine in engines}
    runners = {name: torch_runner(module, feeds, *mode) for name, mode in modes.items() if mode[0] != "ingot"}
    pipe.recv()
    model = folder / "model.onnx"
    runners |= {
        name: ingot_runner(model, feeds, bits) for name, (kind, bits) in modes.items() if kind == "ingot"
    }
    expected = ingot.InferenceSession(model, threads=4).run(None, feeds)
    pipe.send({name: race.relative_error([runners[name][1]()], expected) for name in engines})
    while engine := pipe.recv():
        pipe.send(median_ms(runners[engine][0]))


def measure(
    folders: list[Path], batches: list[int], engines: list[str], rounds: int
) -> dict[tuple[str, int], Row]:
    os.environ |= {"TORCHINDUCTOR_FREEZING": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    context = multiprocessing.get_context("spawn")
    pipes: dict[tuple[str, int], Connection] = {}
    for folder in folders:
        for batch in batches:
            pipes[folder.name, batch], theirs = context.Pipe()
            context.Process(target=serve, args=(theirs, folder, batch, engines), daemon=True).start()
            theirs.close()
    with context.Pool(len(folders)) as exporters:
        exporters.starmap(gpu_models.export, [(folder.name, folder) for folder in folders])
    for pipe in pipes.values():
        pipe.send("exported")
    rows = {
        key: {name: {"error": error} for name, error in pipe.recv().items()} for key, pipe in pipes.items()
    }
    for key, pipe in pipes.items():
        times: dict[str, list[float]] = {engine: [] for engine in engines}
        for engine in engines * rounds:
            pipe.send(engine)
            times[engine].append(pipe.recv())
        for engine in engines:
            rows[key][engine]["ms"] = statistics.median(times[engine])
    for pipe in pipes.values():
        pipe.send(None)
    return rows


def show(rows: dict[tuple[str, int], Row], engines: list[str]) -> None:
    """Prints the times in ms with the errors, and Ingot's leads over eager PyTorch and over its fastest."""
    rivals = {"eager": ["eager-16"], "fastest": ["graph-16", "compile-16"], "32-bit": ["graph-32"]}
    rivals = rivals if engines == ENGINES else {}

    def lead(row: Row, names: list[str]) -> float:
        return min(row[name]["ms"] for name in names) / row[f"ingot-{names[0][-2:]}"]["ms"]

    header = ["model", "batch", *engines, *(f"lead, {name}" for name in rivals)]
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for (name, batch), row in rows.items():
        cells = [f"{row[engine]['ms']:.3f} ({row[engine]['error']:.0e})" for engine in engines]
        leads = [f"{lead(row, names):.2f}" for names in rivals.values()]
        print("|", " | ".join([name, str(batch), *cells, *leads]), "|")
    for batch in sorted({batch for _, batch in rows}):
        for title, names in rivals.items():
            mean = statistics.geometric_mean(lead(row, names) for key, row in rows.items() if key[1] == batch)
            print(f"batch {batch}: geometric mean lead, {title}: {mean:.2f}")


def sanitize(folder: Path, batch: int, bits: int, tool: str) -> bool:
    """Whether compute-sanitizer finds nothing in a run."""
    run = ["run", str(folder / "model.onnx"), "--device=cuda", f"--precision={bits}"]
    data = ["--input", str(folder / "inputs.npz"), "--repeat", str(batch)]
    command = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1", sys.executable, "-m", "ingot"]
    result = subprocess.run([*command, *run, *data], capture_output=True, text=True)
    lines = (result.stdout + result.stderr)[-2000:] if result.returncode else result.stdout.splitlines()[-1]
    print(f"{tool} on {folder.name}, batch {batch}, precision {bits}: {lines}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=gpu_models.NAMES, metavar="NAME")
    parser.add_argument("--batches", default="1,64")
    parser.add_argument("--engines", default=",".join(ENGINES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sanitize", action="store_true", help="then run each model under compute-sanitizer")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    args = parser.parse_args()
    folders, engines = [args.folder / name for name in args.names], args.engines.split(",")
    batches = [int(batch) for batch in args.batches.split(",")]

    rows = measure(folders, batches, engines, args.rounds)
    show(rows, engines)
    if args.json:
        args.json.write_text(
            json.dumps({f"{name} {batch}": row for (name, batch), row in rows.items()}, indent=1)
        )
    own = [(row[engine]["error"], engine) for row in rows.values() for engine in engines if "ingot" in engine]
    passed = all(error <= race.LIMITS[engine[-2:]] for error, engine in own)
    print("Ingot's errors are within their limits" if passed else "AN ERROR IS PAST ITS LIMIT", flush=True)
    if args.sanitize:
        # The other tools are too slow for large batches.
        checks = [
            (batch, tool) for batch in batches for tool in SANITIZERS if batch == 1 or tool == "memcheck"
        ]
        jobs = [
            (folder, batch, bits, tool) for folder in folders for bits in (16, 32) for batch, tool in checks
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            passed &= all(list(pool.map(sanitize, *zip(*jobs, strict=True))))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
