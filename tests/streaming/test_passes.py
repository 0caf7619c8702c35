import io
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from dask.task_spec import Task
from distributed import Client, LocalCluster, get_worker
from numpy.testing import assert_allclose
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

from hsfd.geometry import Geometry
from hsfd.streaming.blocks import Reduction, Totals
from hsfd.streaming.first_pass import first_pass
from hsfd.streaming.passes import apply_operator, reduce_blocks
from hsfd.streaming.responses import Responses
from hsfd.streaming.scheduling import single_threaded_blas


def plain(data):
    return Responses(data, Geometry(), np.ones(108), 0)


def test_a_reduction_gets_its_own_part_of_each_input(lay_out, rng, weights):
    values, row, column = rng.normal(size=(50, 9, 12)), rng.normal(size=50), rng.normal(size=108)

    def squared_errors(block):
        errors = block.encoded()[..., 0] - np.outer(block.inputs["row"], block.inputs["column"])
        squares = errors**2
        return Totals({"sum": squares.sum(axis=0)[None, :, None]}, {"sum": squares.sum(axis=1)})

    reduction = Reduction(squared_errors, {"row": row}, {"column": column})
    totals = reduce_blocks(plain(lay_out(values)), weights, reduction)
    expected = (values.reshape(50, 108) - np.outer(row, column)) ** 2 * (weights > 0)[:, None]
    assert_allclose(totals.by_element["sum"].ravel(), expected.sum(axis=0))
    assert_allclose(totals.by_sample["sum"], expected.sum(axis=1))


@pytest.mark.parametrize("chunks", [(1, -1, -1), (13, -1, -1), (-1, 4, 5), (17, 5, 3)])
@pytest.mark.usefixtures("small_pieces")
def test_each_pass_reads_each_chunk_once(field, operator, chunks):
    reads = []

    def record(block, block_id=None):
        reads.append(block_id)
        return block

    source = dask.array.from_array(field, chunks).map_blocks(record, meta=field[:0])
    first_pass(plain(source), np.ones(50), operator=operator, factor_width=8)
    apply_operator(plain(source), np.ones(50), operator)
    lazy = apply_operator(plain(source), np.ones(50), operator, lazy=True)
    assert Counter(reads) == dict.fromkeys(np.ndindex(source.numblocks), 2)
    lazy.compute()
    assert Counter(reads) == dict.fromkeys(np.ndindex(source.numblocks), 3)


@pytest.mark.parametrize("chunks", [(20, -1, -1), (20, 5, -1)])
@pytest.mark.usefixtures("small_pieces")
def test_sums_held_at_once_do_not_grow_with_the_record(chunks):
    def most_held(n):
        counts = []

        def count(key, result, graph, state, worker):
            held = state["cache"].values()
            chunks = sum(isinstance(item, np.ndarray | tuple) for item in held)
            counts.append(chunks + sum(bool(getattr(item, "by_element", 0)) for item in held))

        with dask.config.set(scheduler="synchronous"), Callback(posttask=count):
            apply_operator(
                plain(dask.array.ones((n, 9, 12), chunks=chunks)), np.ones(n), np.ones((2, n))
            )
        return max(counts)

    assert most_held(1000) <= most_held(100) + 1


@pytest.mark.parametrize("chunks", [(10, -1, -1), (10, 3, 6)], ids=["few tiles", "many tiles"])
@pytest.mark.usefixtures("small_pieces")
def test_tasks_may_be_repeated_under_other_schedulers(rng, chunks):
    # Long enough for each tile to have several slabs, which add to one running total.
    field, operator = rng.normal(size=(200, 9, 12)), rng.normal(size=(6, 200))
    repeats = []

    def twice(task, *inputs, **options):
        repeats.append(task(*inputs, **options))
        return task(*inputs, **options)

    def repeating(graph, keys, **options):
        tasks = dict(graph)
        for key, task in tasks.items():
            if isinstance(task, Task):
                tasks[key] = Task(key, partial(twice, task.func), *task.args, **task.kwargs)
        return dask.get(tasks, keys)

    with dask.config.set(scheduler=repeating):
        found = apply_operator(plain(dask.array.from_array(field, chunks)), np.ones(200), operator)
    assert any(isinstance(result, Totals) for result in repeats)
    assert_allclose(found, np.tensordot(operator, field, 1))


def test_process_scheduler(field, operator):
    with dask.config.set(scheduler="processes", num_workers=1):
        found = apply_operator(
            plain(dask.array.from_array(field, (25, 5, -1))), np.ones(50), operator
        )
    assert_allclose(found, np.tensordot(operator, field, 1))


@pytest.mark.usefixtures("small_pieces")
def test_cluster_survives_the_loss_of_a_worker(field, operator, tmp_path, capsys):
    marker = tmp_path / "died"

    def die_once(block, block_id=None):
        import os

        get_worker()  # Raises if the block is read on the client.
        if block_id[0] == 3 and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    source = dask.array.from_array(field, (10, -1, -1)).map_blocks(die_once, meta=field[:0])
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        # By default the survivor keeps calling the dead worker for 30 seconds.
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        found = first_pass(plain(source), np.ones(50), operator=operator, progress=True)
        from_persisted = apply_operator(plain(source.persist()), np.ones(50), operator)
    assert marker.exists()
    assert "100%" in capsys.readouterr().err
    assert_allclose(found.products, np.tensordot(operator, field, 1))
    assert_allclose(from_persisted, found.products)


@pytest.mark.parametrize("progress", [True, False, None])
def test_bar_is_shown_only_on_request_when_work_is_short(lay_out, field, progress, capsys):
    first_pass(plain(lay_out(field)), np.ones(50), progress=progress)
    printed = capsys.readouterr().err
    assert "100%" in printed if progress else printed == ""


def test_two_passes_in_two_threads(field, operator):
    def run(scale):
        source = dask.array.from_array(scale * field, (5, 4, -1))
        return apply_operator(plain(source), np.ones(50), operator, progress=True)

    with ThreadPoolExecutor(2) as pool:
        for scale, found in zip([1, 2], pool.map(run, [1, 2]), strict=True):
            assert_allclose(found, scale * np.tensordot(operator, field, 1))


def test_blas_threads_are_restored_after_overlapping_uses():
    def threads():
        return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}

    entered, released = threading.Event(), threading.Event()

    def hold():
        with single_threaded_blas():
            entered.set()
            released.wait(10)

    with threadpool_limits(2, user_api="blas"):
        other = threading.Thread(target=hold)
        with single_threaded_blas():
            other.start()
            entered.wait(10)
            during = threads()
        released.set()
        other.join()
        assert (during, threads()) == ({1}, {2})


def test_a_blas_limit_that_is_per_thread_reaches_the_threads_of_dask(monkeypatch, field):
    class PerThread(threading.local):
        """Stands in for MKL."""

        filepath = prefix = internal_api = "mkl"
        user_api, num_threads = "blas", 4

        def info(self, **_):
            names = ["filepath", "prefix", "internal_api", "user_api", "num_threads"]
            return {name: getattr(self, name) for name in names}

        def set_num_threads(self, count):
            self.num_threads = count

    mkl, controller = PerThread(), ThreadpoolController().select(user_api=[])
    controller.lib_controllers.append(mkl)
    monkeypatch.setattr("hsfd.streaming.scheduling._blas_libraries", lambda: controller)
    reduction = Reduction(lambda block: Totals(notes=[mkl.num_threads]))
    with ThreadPoolExecutor(1) as pool, dask.config.set(scheduler="threads", pool=pool):
        seen = reduce_blocks(plain(dask.array.from_array(field, 9)), np.ones(50), reduction).notes
        after = pool.submit(lambda: mkl.num_threads).result()
    assert (set(seen), after, mkl.num_threads) == ({1}, 4, 4)


@pytest.mark.parametrize("progress", [True, False])
def test_a_scheduler_may_be_a_method_that_takes_no_options(field, operator, progress):
    class Counting:
        calls = 0

        def get(self, graph, keys):
            self.calls += 1
            return dask.get(graph, keys)

    counting, source = Counting(), plain(dask.array.from_array(field, 20))
    with dask.config.set(scheduler=counting.get):
        found = apply_operator(source, np.ones(50), operator, progress=progress)
    assert counting.calls == 1
    assert_allclose(found, np.tensordot(operator, field, 1))


@pytest.mark.parametrize("writes", [0, 1])
def test_a_bar_that_cannot_be_drawn_does_not_stop_a_pass(
    monkeypatch, lay_out, field, operator, writes
):
    class Pipe(io.StringIO):
        left = writes

        def write(self, text):
            self.left -= 1
            if self.left < 0:
                raise BrokenPipeError

    monkeypatch.setattr(sys, "stderr", Pipe())
    found = apply_operator(plain(lay_out(field)), np.ones(50), operator, progress=True)
    assert_allclose(found, np.tensordot(operator, field, 1))


def test_passes_in_memory_do_not_import_dask(pytestconfig):
    script = (
        "import sys, numpy as np\n"
        "from hsfd.geometry import Geometry\n"
        "from hsfd.streaming.first_pass import Responses, first_pass\n"
        "first_pass(Responses(np.eye(3), Geometry(), np.ones(3), 0), np.ones(3))\n"
        "sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)


def test_one_step_per_chunk_does_not_mean_one_task_per_step(field, operator, tmp_path):
    xr.DataArray(field, dims=("time", "y", "x")).to_netcdf(tmp_path / "y.nc")
    tasks = []
    with (
        xr.open_dataarray(tmp_path / "y.nc", chunks={"time": 1}) as source,
        Callback(pretask=lambda key, *_: tasks.append(key)),
    ):
        found = apply_operator(plain(source.data), np.ones(50), operator)
    assert 0 < len(tasks) < 15
    assert_allclose(found, np.tensordot(operator, field, 1))


@pytest.mark.usefixtures("small_pieces")
def test_chunks_that_depend_on_each_other(field, operator):
    source = dask.array.from_array(field, (5, 4, -1))
    derived = (source - source.mean(axis=0)).cumsum(axis=0)
    expected = np.tensordot(operator, (field - field.mean(axis=0)).cumsum(axis=0), 1)
    assert_allclose(apply_operator(plain(derived), np.ones(50), operator), expected, atol=1e-10)
