from pathlib import Path
from types import SimpleNamespace

import pytest

from probegeom.pipeline.jobs import read_failures, run_task
from probegeom.pipeline.schedule import Work
from probegeom.pipeline.tasks import Plan


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_is_explained_and_a_retry_that_works_clears_it(in_empty_folder):
    plan = Plan()
    output = plan.add("stage", "slug", version=1, settings={})
    work = Work([plan.tasks[output]], Path("scratch"))
    snakemake = SimpleNamespace(params=SimpleNamespace(work=work), log=["job.log"], output=[])

    def write(task, *, full):
        with task.writing() as folder:
            (folder / "first").write_text("fits")
            (Path("/dev/full") if full else folder / "second").write_text("more")

    with pytest.raises(SystemExit):
        run_task(snakemake, lambda task: write(task, full=True))
    (cause,) = read_failures(work.scratch)
    assert cause.startswith("The disk is full")
    assert not output.folder.exists()
    run_task(snakemake, lambda task: write(task, full=False))
    assert output.is_whole()
    assert read_failures(work.scratch) == []
