"""Lloyd's iterations on an NVIDIA GPU. Needs the gpu extra and CuPy.

Contenders share one process and one copy of the rows on the card, and take turns.
"""

import statistics
import time
from functools import partial
from importlib.util import find_spec

import numpy as np

from .workloads import BLOCK_ROWS, Workload, mixture

SHAPES = Workload(10_000_000, 128, 4096), Workload(2_000_000, 768, 16_384)
ITERATIONS = 20


def rows_on_card(shape, dtype, structured=True):
    """The workloads' mixture, drawn on the card. Without structure, plain normal noise."""
    import torch

    torch.manual_seed(0)
    rows = torch.empty(shape.rows, shape.columns, dtype=getattr(torch, dtype), device="cuda")
    parts = mixture(shape.columns, shape.k, np.random.default_rng(0))
    means, spreads, shares, rotation = (torch.tensor(part, device="cuda") for part in parts)
    for block in rows.split(BLOCK_ROWS):
        member = torch.multinomial(shares, len(block), replacement=True)
        noise = torch.randn(block.shape, device="cuda")
        block[:] = (means[member] + noise * spreads[member]) @ rotation if structured else noise
    return rows


def seconds(call):
    import torch

    torch.cuda.synchronize()
    started = time.perf_counter()
    call()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def ours(X, start, iterations):
    import daskcluster as dc

    model = dc.KMeans(len(start), init=start, max_iter=iterations, tol=0, device="cuda").fit(X)
    assert model.n_iter_ == iterations
    return model.cluster_centers_


def pytorch(rows, start, iterations, entries, tf32=False):
    """A matrix product, an arg-min and an index-add for each chunk of so many distances."""
    import torch

    torch.backends.cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
    centres = torch.tensor(start, device="cuda")
    for _ in range(iterations):
        rounded, sums, labels = centres.to(rows.dtype), torch.zeros_like(centres), []
        squares, doubled = centres.square().sum(dim=1).to(rows.dtype), -2 * rounded
        for chunk in rows.split(entries // len(centres)):
            labels.append(torch.nn.functional.linear(chunk, doubled, squares).argmin(dim=1))
            sums.index_add_(0, labels[-1], chunk.float())
        sizes = torch.bincount(torch.cat(labels), minlength=len(centres))[:, None]
        centres = torch.where(sizes > 0, sums / sizes, centres)
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    return centres


def flash(rows, start, iterations):
    import torch
    from flash_kmeans import batch_kmeans_Euclid

    first = torch.tensor(start, device="cuda").to(rows.dtype)[None]
    return batch_kmeans_Euclid(rows[None], len(start), iterations, 0.0, first)[1][0]


def per_iteration(contenders, repeats):
    """Median seconds that an iteration adds to a fit of one, and of the whole longer fit."""
    runs = {name: [] for name in contenders}
    for fit, _ in contenders.values():
        fit(2)
    for _ in range(repeats):
        for name, (fit, count) in contenders.items():
            short, long = seconds(partial(fit, 1)), seconds(partial(fit, 1 + count))
            runs[name].append(((long - short) / count, long))
    return {
        name: tuple(map(statistics.median, zip(*done, strict=True))) for name, done in runs.items()
    }


def product_speed():
    """Multiply-adds a second in a large float16 matrix product of random values."""
    import torch

    matrix = torch.randn(8192, 8192, dtype=torch.float16, device="cuda")
    times = [seconds(lambda: [matrix @ matrix for _ in range(10)]) for _ in range(6)]
    return 10 * 8192**3 / statistics.median(times[1:])


def lloyd(settings):
    """A Lloyd iteration on rows held on a GPU, beside PyTorch and Flash-KMeans."""
    import cupy
    import torch

    peak = product_speed()
    print(f"\n{torch.cuda.get_device_name()}: {2 * peak / 1e12:.0f} TFLOP/s in float16 products")
    cases = [(shape, dtype, True) for shape in SHAPES for dtype in ("float32", "float16")]
    for shape, dtype, structured in [*cases, (SHAPES[1], "float16", False)]:
        title = f"{shape.rows:,} x {shape.columns} {dtype}, k = {shape.k:,}"
        title += "" if structured else ", noise"
        if settings.only not in title:
            continue
        rows = rows_on_card(shape, dtype, structured)
        start = rows[: shape.k].float().cpu().numpy()
        contenders = {"daskcluster": (partial(ours, cupy.from_dlpack(rows), start), ITERATIONS)}
        # The peers' iterations all take the same time, so a few tell it.
        for name, tf32 in {"PyTorch": False, "PyTorch with TF32": True}.items():
            if dtype == "float32" or not tf32:
                sizes = [partial(pytorch, rows, start, entries=2**e, tf32=tf32) for e in (26, 30)]
                best = min(sizes * 2, key=lambda fit: seconds(partial(fit, 1)))
                contenders[name] = best, 1 if dtype == "float32" and not tf32 else 4
        if find_spec("flash_kmeans") and "flash-kmeans" not in settings.without:
            contenders["Flash-KMeans"] = partial(flash, rows, start), 4
        results = per_iteration(contenders, settings.repeats)
        own, whole = results["daskcluster"]
        print(f"\n{title}\n  {'':20}{'ms':>9}{'ratio':>8}")
        for name, (each, _) in results.items():
            print(f"  {name:20}{1000 * each:9.1f}{each / own:8.2f}")
        share = shape.rows * shape.columns * shape.k / own / peak
        print(f"  A whole fit of {ITERATIONS + 1} iterations: {whole:.2f} s")
        print(f"  All distances in this time would take {share:.0%} of the products' speed")
        if structured:
            settings.expect(f"{title}, speed-up", results["PyTorch"][0] / own, least=3)


def streaming(settings):
    """A pass over rows that exceed the GPU's budget, beside transfer and compute alone."""
    import dask
    import torch

    for shape in SHAPES:
        title = f"{shape.rows:,} x {shape.columns} float32, k = {shape.k:,}"
        if settings.only not in title:
            continue
        rows = rows_on_card(shape, "float32")
        pinned = torch.empty(rows.shape, pin_memory=True).copy_(rows)
        X = pinned.numpy().copy()  # in ordinary memory, as a user's rows are
        transfer = statistics.median(seconds(partial(rows.copy_, pinned)) for _ in range(5))
        del rows, pinned

        def within(limit, iterations, X=X, k=shape.k):
            with dask.config.set({"daskcluster.gpu-memory-limit": limit}):
                ours(X, X[:k], iterations)

        limits = {"kept": 10 * X.nbytes, "streamed": X.nbytes * 2 // 3}
        fits = {name: (partial(within, limit), ITERATIONS) for name, limit in limits.items()}
        (compute, _), (streamed, _) = per_iteration(fits, settings.repeats).values()
        print(f"\n{title}: transfer {1000 * transfer:.1f} ms, compute {1000 * compute:.1f} ms")
        print(f"  streamed within {limits['streamed'] / 1e9:.1f} GB: {1000 * streamed:.1f} ms")
        settings.expect(f"{title}, over the slower", streamed / max(transfer, compute), most=1.2)
