"""The four challenge scorers on generated input, with PI-CAI beside its two reference packages."""

import contextlib
import io
import time
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK
import tifffile
from scipy import ndimage

from sheetlab.challenges import lightmycells, medico, mlc2014, picai
from sheetlab.io.tables import read_table, write_table

from .harness import Bench, seconds_for

PROSTATE_SHAPE = (24, 384, 384)
PROSTATE_CASES = 20
EXTRACTED = 2  # of them, beside the reference, which takes seconds for each


def run(bench: Bench) -> None:
    for topic in (time_picai, time_lightmycells, time_mlc2014, time_medico):
        folder = bench.scratch / topic.__name__
        folder.mkdir()
        topic(bench, folder, np.random.default_rng(2024))


def prostate_case(rng: np.random.Generator, has_lesion: bool) -> tuple[np.ndarray, np.ndarray]:
    """Two to six bumps on a faint noisy background. In a case with lesions, they lie near the first two bumps."""
    grid = np.ogrid[tuple(map(slice, PROSTATE_SHAPE))]

    def bump(centre: np.ndarray, radius: float) -> np.ndarray:
        z, y, x = (np.exp(-(((g - c) / s) ** 2)) for g, c, s in zip(grid, centre, (2, radius, radius), strict=True))
        return z * y * x

    # The noise stays below the lowest cut, or the reference would pass over the volume once for each speck of it.
    softmax, label = 0.003 * rng.random(PROSTATE_SHAPE), np.zeros(PROSTATE_SHAPE, np.uint8)
    for number in range(rng.integers(2, 7)):
        centre, radius = rng.uniform(0.25, 0.75, 3) * PROSTATE_SHAPE, rng.uniform(6, 18)
        softmax = np.maximum(softmax, rng.uniform(0.2, 1) * bump(centre, radius))
        if has_lesion and number < 2:
            label |= bump(centre + rng.normal(0, (1, 6, 6)), radius) > 0.4
    return softmax.astype(np.float32), label


def beside(bench: Bench, name: str, ours, theirs, least: int | None = None) -> None:
    """Time the reference once, as it is slow, and say how many times faster we are."""
    seconds, started = seconds_for(ours), time.perf_counter()
    theirs()
    reference = time.perf_counter() - started
    ratio = reference / seconds
    verdict = f"; target {least}: {'met' if ratio >= least else 'MISSED'}" if least else ""
    bench.row(name, seconds, note=f"{ratio:.0f} times the reference's speed ({reference:.3g} s){verdict}")


def time_picai(bench: Bench, folder: Path, rng: np.random.Generator) -> None:
    with contextlib.redirect_stdout(io.StringIO()):  # both print a request for citation
        import picai_eval
        from report_guided_annotation import extract_lesion_candidates

    cases = {f"case{n:02}": prostate_case(rng, n % 2 == 0) for n in range(PROSTATE_CASES)}
    labels = {case: label for case, (_, label) in cases.items()}
    maps = {case: picai.Extractor("dynamic")(softmax).detection_map for case, (softmax, _) in cases.items()}
    size, few = (" x ".join(map(str, (count, *PROSTATE_SHAPE))) for count in (PROSTATE_CASES, EXTRACTED))

    def extract_all(extract) -> None:
        for softmax, _ in list(cases.values())[:EXTRACTED]:
            extract(softmax)

    for mode, theirs, least in (
        ("static", 0.1, None),
        ("dynamic-fast", "dynamic-fast", None),
        ("dynamic", "dynamic", 20),
    ):
        reference = partial(extract_all, partial(extract_lesion_candidates, threshold=theirs))
        beside(bench, f"picai: extract {mode}, {few}", partial(extract_all, picai.Extractor(mode)), reference, least)
    bench.call(f"picai: extract dynamic-v2, {few}", partial(extract_all, picai.Extractor("dynamic-v2")))
    beside(
        bench,
        f"picai: score with intervals, {size}",
        lambda: picai.score(maps, labels),
        lambda: picai_eval.evaluate(maps.values(), labels.values(), num_parallel_calls=1).score,
        least=2,
    )
    bench.call(f"picai: validate, {size}", lambda: list(map(picai.validate, maps.values())))

    for name in ("softmax", "labels"):
        (folder / name).mkdir()
    for case, (softmax, label) in cases.items():
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(softmax), folder / "softmax" / f"{case}.mha")
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(label), folder / "labels" / f"{case}.nii.gz")
    out, truth = folder / "maps", folder / "labels"
    command = partial(time_command, bench)
    command(f"dynamic, {size}", "picai-extract", folder / "softmax", "--out", out, "--mode", "dynamic")
    command(size, "picai-validate", out)
    command("one case", "picai", out / "case00_detection_map.mha", truth / "case00.nii.gz")
    command(f"with a plot, {size}", "picai", out, truth, "--plot", folder / "curves.png")
    beside(
        bench,
        f"picai: score from files, {size}",
        lambda: picai.score(out, truth),
        lambda: picai_eval.evaluate(sorted(out.glob("*.mha")), sorted(truth.iterdir())).score,
    )


def time_command(bench: Bench, size: str, name: str, *arguments: object) -> None:
    bench.command(f"`challenge {name}`, {size}", "challenge", name, *arguments)


def time_lightmycells(bench: Bench, folder: Path, rng: np.random.Generator) -> None:
    for side, inputs in ((256, 1), (2048, 2)):
        truth = (6e4 * ndimage.gaussian_filter(rng.random((side, side)), 3)).astype(np.uint16)
        prediction = truth + rng.integers(2000, size=truth.shape, dtype=np.uint16)
        bench.call(f"lightmycells: compare, {side} x {side}", partial(lightmycells.compare, prediction, truth))
        team, truths = folder / f"team{side}", folder / f"truth{side}"
        truths.mkdir()
        for organelle in lightmycells.ORGANELLES:
            tifffile.imwrite(truths / f"image_1_{organelle.title()}.ome.tiff", truth)
            (images := team / f"{organelle}-fluorescence-ome-tiff").mkdir(parents=True)
            for z in range(inputs):
                tifffile.imwrite(images / f"image_1_BF_z{z}.ome.tiff", prediction)
        time_command(bench, f"{4 * inputs} images of {side} x {side}", "lightmycells", team, truths)
    (folder / "rival").symlink_to(folder / "team256")
    time_command(bench, "2 teams", "lightmycells-rank", folder / "team256", folder / "rival", folder / "truth256")


def time_mlc2014(bench: Bench, folder: Path, rng: np.random.Generator) -> None:
    for subjects in (100, 1000, 10_000):
        labels = rng.integers(2, size=subjects)
        probabilities = 0.7 * rng.random(subjects) + 0.3 * labels
        for function in (mlc2014.score_binary, mlc2014.score_continuous):
            seconds = seconds_for(partial(function, probabilities, labels))
            note = f"target 1 s: {'met' if seconds < 1 else 'MISSED'}" if subjects == 1000 else ""
            bench.row(f"mlc2014: {function.__name__}, 10,000 resamples of {subjects:,}", seconds, note=note)
        for name, values in (("entry.csv", probabilities), ("truth.csv", labels)):
            write_table(folder / name, ["SID", "Label"], enumerate(values))
        time_command(bench, f"{subjects:,} subjects", "mlc2014", folder / "entry.csv", folder / "truth.csv")


def time_medico(bench: Bench, folder: Path, rng: np.random.Generator) -> None:
    entry, truth, tracks = (folder / name for name in ("motility.csv", "truth.csv", "tracks.csv"))
    for participants in (85, 8500):
        for path in (entry, truth):
            shares = 100 * rng.dirichlet([8, 5, 6], participants)
            write_table(
                path, ["ID", *medico.TASKS["motility"], "seconds"], ((i, *s, 0.01) for i, s in enumerate(shares))
            )
        bench.call(f"medico: score, {participants:,} participants", partial(medico.score, entry, truth))
        time_command(bench, f"{participants:,} participants", "medico", entry, truth)
    header = ["video", "viewpoint", "track", "frame", "x", "y"]
    for points in (20_000, 200_000):
        positions = rng.normal(size=(points, 2)).cumsum(axis=0).round(2)
        write_table(tracks, header, ((i // 10_000, 1, i // 500, i % 500, *xy) for i, xy in enumerate(positions)))
        bench.call(f"read_table, {points:,} rows", partial(read_table, tracks, header))
        time_command(bench, f"{points:,} points", "medico-fastest", tracks)
