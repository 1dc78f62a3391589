"""How well and how fast `audit` finds faults that are planted in clean labels, and whether its repair undoes them."""

import resource
from pathlib import Path

import numpy as np
import tifffile

import sheetlab

from .harness import Bench, run_python
from .planting import plant

HOLES, BRIDGES = 12, 6
WITHIN = 3
LABELS_ON_KAGGLE = 786


def write_faulty(clean: Path, folder: Path, holes: int, bridges: int) -> dict[str, list[tuple[str, np.ndarray]]]:
    """Plant faults in each label, and return their kinds and positions by case id."""
    folder.mkdir()
    planted = {}
    for path in sorted(clean.glob("*.tif")):
        faulty, planted[path.stem] = plant(tifffile.imread(path), int.from_bytes(path.stem.encode()), holes, bridges)
        tifffile.imwrite(folder / path.name, faulty, photometric="minisblack", compression="lzw")
    return planted


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(bench: Bench) -> None:
    _, clean_labels = bench.hard("thin")
    faulty, out = bench.scratch / "faulty", bench.scratch / "audit"
    planted = write_faulty(clean_labels, faulty, HOLES, BRIDGES)
    false_alarms = sum(len(label.faults) for label in sheetlab.audit(clean_labels).labels.values())
    audit = sheetlab.audit(faulty, out=out, repair=True)

    found = restored = 0
    for case, faults in planted.items():
        for kind, middle in faults:
            places = [fault.position for fault in audit[case].faults if fault.kind == kind]
            found += any(np.linalg.norm(middle - place) <= WITHIN for place in places)
        clean, mended = (tifffile.imread(folder / f"{case}.tif") for folder in (clean_labels, out / "labels"))
        score = sheetlab.score(mended == 1, clean)
        restored += all(predicted == label for _, predicted, label in score.counts) and not score.voi_merge > 0.01
    total, listed = sum(map(len, planted.values())), sum(len(label.faults) for label in audit.labels.values())
    print(
        f"| audit's findings | | | | {found} of {total} planted faults within {WITHIN} voxels, of {listed} listed; "
        f"{false_alarms} in the clean labels; {restored} of {len(planted)} labels restored |"
    )


def run_long(bench: Bench) -> None:
    # The largest label many times over, so that starting up hardly counts.
    largest, copies = max((bench.scratch / "faulty").iterdir(), key=lambda path: sheetlab.read(path).size), 64
    (many := bench.scratch / "many").mkdir()
    for number in range(copies):
        (many / f"{number}.tif").hardlink_to(largest)
    before = cpu_seconds()
    usage = run_python("-m", "sheetlab", "audit", many, "--out", bench.scratch / "many-audit", "--repair")
    minutes, cpu = usage.seconds * LABELS_ON_KAGGLE / copies / 60, (cpu_seconds() - before) / copies
    note = f"{minutes:.1f} minutes for {LABELS_ON_KAGGLE}; {cpu:.2f} CPU seconds each; {usage.peak_megabytes:.0f} MB"
    bench.row(f"`audit --repair`, {copies} faulty labels", usage.seconds, note=note)
