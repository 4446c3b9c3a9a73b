"""`init`: the conf/ and jobs/ folders, for someone who has the package and no checkout."""

import shutil
from pathlib import Path

import flowdrift
from flowdrift.stages.outcome import Outcome, counted

_FOLDERS = ("conf", "jobs")


def _originals() -> Path:
    package = Path(flowdrift.__file__).parent
    shipped = package / "starter"  # the wheel's copy of both folders
    return shipped if shipped.is_dir() else package.parent.parent


def run(target: Path) -> Outcome:
    originals = _originals()
    files = [file for name in _FOLDERS for file in sorted((originals / name).glob("*.*"))]
    written, kept = [], []
    for file in files:
        copy = target / file.relative_to(originals)
        if copy.exists():
            kept.append(str(copy))
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            written.append(str(copy))
    lines = [f"Wrote {counted(len(written), 'file')} to {target / 'conf'} and {target / 'jobs'}."]
    if kept:
        lines.append(f"Left {counted(len(kept), 'file')} alone that you had already.")
    lines.append(f"Next, name your captures in {target / 'conf' / 'flowdrift.toml'}.")
    return Outcome(lines, facts={"written": written, "kept": kept})
