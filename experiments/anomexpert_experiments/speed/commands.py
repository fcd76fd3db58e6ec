"""Timing whole commands, of this release or of another, in processes of their own."""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from anomexpert.errors import require
from anomexpert_experiments.processor import BRIEF_SPINNING
from anomexpert_experiments.speed.measuring import now

_MAIN = "import sys; from anomexpert_experiments.cli import main; sys.exit(main())"
# It ends with its parent, however that ends.
_BUSY = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"


def source_tree(release: str, scratch: Path) -> Path:
    """`release` is a folder with this project's source, or a commit of the repository here."""
    tree = Path(release).absolute()
    if not tree.is_dir():
        archive = subprocess.run(["git", "archive", "--", release], capture_output=True)
        require(
            archive.returncode == 0,
            f"--release {release} is neither a folder nor a commit of a repository here.",
        )
        tree = scratch / "release"
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(tree, filter="data")
    require(
        (tree / "experiments/anomexpert_experiments").is_dir(),
        f"--release {release} does not hold AnomExpert's source.",
    )
    return tree


def command_seconds(*arguments: object, release: Path | None = None, **variables: str) -> float:
    """The wall time of `anomexpert ARGUMENTS`, from the start of Python, with these `variables`."""
    # Each release makes its own settings.
    environment = dict(os.environ.items() - BRIEF_SPINNING.items()) | variables
    if release is not None:
        packages = (release, release / "baselines", release / "experiments")
        environment["PYTHONPATH"] = os.pathsep.join(map(str, packages))
    started = now()
    # With -P, a checkout in the working directory cannot stand in for the release.
    ended = subprocess.run(
        [sys.executable, "-P", "-c", _MAIN, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    require(
        ended.returncode == 0,
        f"`anomexpert {arguments[0]}` of {release or 'this release'} failed:\n"
        + ended.stdout[-2000:],
    )
    return now() - started


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", _BUSY, str(os.getpid())]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
