"""Fits what the cache lacks, each fit in a forked process with one thread and a limit on CPU time."""

import multiprocessing
import resource
import signal
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tqdm import tqdm

from benchmarks._tables import split_table
from screening_plugins.compare._hosts import Contender, Settings
from screening_plugins.compare._inspect import count_leaves, count_rounds
from screening_plugins.compare._sample import Sample

from ._peers import refitted
from ._plan import METHODS, Job, Method, plan
from ._results import KEY, append_result, read_results

TIME_LIMIT = 300
OUT_OF_TIME = "time limit"
FORK = multiprocessing.get_context("fork")
LIBRARIES = ("screening_plugins.xgboost", "screening_plugins.lightgbm")
Row = dict[str, Any]


def _measure(
    contender: Contender, train: Sample, test: Sample, depth: int, limit: int, pipe: Connection
) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    try:
        start = time.process_time()
        recipe = contender(train, Settings(threads=1, depth=depth))
        model = recipe.fit(train)
        seconds = time.process_time() - start
        loss = test.loss(recipe.predict(model, test))
        pipe.send(
            {"loss": loss, "seconds": seconds, "rounds": count_rounds(model), "leaves": count_leaves(model)}
        )
    except Exception as error:  # One peer's fault must not end a run of an hour.
        pipe.send({"failure": repr(error)[:150]})


def fit_apart(contender: Contender, train: Sample, test: Sample, depth: int, limit: int = TIME_LIMIT) -> Row:
    receiver, sender = FORK.Pipe(duplex=False)
    process = FORK.Process(target=_measure, args=(contender, train, test, depth, limit, sender))
    process.start()
    sender.close()
    process.join()
    if process.exitcode:
        return {"failure": OUT_OF_TIME if process.exitcode == -signal.SIGXCPU else f"exit {process.exitcode}"}
    return receiver.recv()


def _run_job(job: Job, table: Sample) -> list[Row]:
    method = next(method for method in METHODS if method.name == job.method)
    train, test = split_table(table, job.split, job.rows)
    first = fit_apart(method.contender, train, test, method.depth)
    figures = [first] * len(method.names)
    if len(figures) == 2 and "failure" not in first:
        figures[1] = fit_apart(refitted(method.contender, first["rounds"]), train, test, method.depth)
        if "seconds" in figures[1]:
            figures[1]["seconds"] += first["seconds"]
    return [
        dict(zip(KEY, (name, *job[1:]), strict=True)) | row
        for name, row in zip(method.names, figures, strict=True)
    ]


def run(methods: Sequence[Method], tables: Mapping[str, Sample], path: Path, workers: int) -> None:
    results = read_results(path)
    # Only running out of time is final. Any other failure may be mended, by an install for one.
    settled = results[results["failure"].isna() | (results["failure"] == OUT_OF_TIME)]
    done = set(settled[KEY].itertuples(index=False, name=None))
    jobs = [
        job for method in methods for job in plan(method, tables) if (method.names[-1], *job[1:]) not in done
    ]
    jobs.sort(key=lambda job: job.split)  # so that a run cut short covers every contender
    for library in filter(find_spec, LIBRARIES if jobs else ()):
        import_module(library)  # before the fork, so that no fit's time includes it
    pool = ProcessPoolExecutor(workers, mp_context=FORK)
    try:
        futures = [pool.submit(_run_job, job, tables[job.table]) for job in jobs]
        for future in tqdm(as_completed(futures), total=len(jobs), unit="fit", disable=None):
            for row in future.result():
                append_result(path, row)
                if "failure" in row:
                    tqdm.write(f"{row['contender']} on {row['table']}: {row['failure']}")
    finally:
        pool.shutdown(cancel_futures=True)
