"""Forks, exits and long runs, each in a program of its own."""

import textwrap

import pytest
from conftest import run_python

PRELUDE = """
import multiprocessing, os, sys
import numpy as np
import calibrant as cb
client = cb.Client(sys.argv[1])
net = client.scope(sys.argv[2])
fork = multiprocessing.get_context("fork")
"""


@pytest.fixture
def run(shared_server, net):
    def run(source):
        result = run_python(PRELUDE + textwrap.dedent(source), shared_server.grpc, net.path)
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_workers_forked_after_connecting_get_a_prompt_error_and_the_parent_goes_on(run, net):
    result = run("""
        def work():
            for scope in (net, cb.Client(sys.argv[1])):
                try:
                    scope.observe("x", [2.0])
                except cb.Error as error:
                    os.write(1, f"{error}\\n".encode())
            client.close()

        for _ in range(10):
            net.observe("x", np.ones(1 << 20))
            workers = [fork.Process(target=work) for _ in range(2)]
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
                assert worker.exitcode == 0
            if os.fork() == 0:
                sys.exit()  # This one runs the interpreter's whole shutdown.
            assert os.wait()[1] == 0
    """)
    errors = result.stdout.splitlines()
    assert len(errors) == 40
    assert all("multiprocessing_context='spawn'" in error for error in errors)
    assert result.stderr == ""  # gRPC's fork handlers, were they on, would have logged.
    assert net.get("x").count == 10 << 20


def test_a_forked_child_never_collects_the_calls_that_its_parent_dropped(run):
    result = run("""
        import gc

        class Call:
            def __del__(self):
                os.write(1, b"parent" if os.getpid() == parent else b"child")

        parent = os.getpid()
        net.observe("x", [1.0])
        gc.disable()
        call = Call()
        call.cycle = call
        del call
        if os.fork() == 0:
            gc.collect()
            sys.exit()
        assert os.wait()[1] == 0
        gc.collect()
    """)
    assert result.stdout == "parent"


def test_workers_forked_before_connecting_all_count_without_a_flush(run, net):
    run("""
        workers = [fork.Process(target=net.observe, args=("x", [1.0])) for _ in range(2)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    """)
    assert net.get("x").count == 2


def test_a_pool_that_kills_its_workers_loses_nothing(run, net):
    run("""
        def work(value):
            net.observe("x", [value])

        with fork.Pool(2) as pool:
            pool.map(work, range(8))
    """)
    assert net.get("x").count == 8


def test_clients_that_nobody_holds_finish_and_leave_no_threads(run, net):
    run("""
        import pickle, threading
        for _ in range(20):
            pickle.loads(pickle.dumps(net)).observe("x", [1.0])
        for thread in threading.enumerate():
            if thread.name == "calibrant":
                thread.join()
    """)
    assert net.get("x").count == 20


def test_forked_workers_can_return_collectors(run, net):
    run("""
        def work(value):
            collector = cb.Collector()
            collector.observe("x", [value])
            return collector

        net.observe("x", [1.0])
        with fork.Pool(2) as pool:
            for collector in pool.map(work, [2.0, 3.0]):
                net.merge(collector)
    """)
    assert (net.get("x").count, net.get("x").mean) == (3, 2)


def test_spawned_workers_take_a_scope(run, net):
    run("""
        net.observe("x", [1.0])
        worker = multiprocessing.get_context("spawn").Process(target=net.observe, args=("x", [2.0]))
        worker.start()
        worker.join()
    """)
    assert net.get("x").count == 2


def test_the_end_of_the_program_flushes_and_warns_of_refusals(run, net):
    result = run("""
        net.observe("x", [1.0])
        net.observe("x", [1.0], step=-1)
        del client, net
    """)
    assert "step must be" in result.stderr
    assert net.get("x").count == 1


def test_importing_brings_in_no_framework(run):
    result = run("print({'torch', 'tensorflow', 'jax', 'onnx'} & set(sys.modules))")
    assert result.stdout == "set()\n"


@pytest.mark.usefixtures("unsanitized")
def test_a_long_run_has_flat_memory(run, net):
    result = run("""
        import resource
        client = cb.Client(sys.argv[1], resend_buffer_bytes=32 << 20, summarize="server")
        net = client.scope(sys.argv[2])
        x = np.ones(1 << 18, np.float16)
        for batches in (1000, 9000):
            for _ in range(batches):
                net.observe("x", x)
            net.flush()
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    """)
    early, late = map(int, result.stdout.split())
    assert late - early < 32 << 10  # Kilobytes, after 4.5 GiB more.
    assert net.get("x").count == 10_000 << 18
