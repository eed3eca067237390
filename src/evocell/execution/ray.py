"""Workers as Ray actors. Shared arrays use Ray's object store, which copies them once per node."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain, zip_longest
from math import inf
from queue import SimpleQueue
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import TrainingFailedError
from evocell.execution.backend import WorkerLostError, WorkerSlot
from evocell.execution.executor import SharedArray
from evocell.execution.messages import WorkerMessage, report_progress
from evocell.execution.resources import WORKERS_PER_GPU
from evocell.execution.worker import serve_jobs

_POLL_INTERVAL_SECONDS = 2.0
_MAX_CAUSE_LENGTH = 200


class RayBackend:
    """Starts `WORKERS_PER_GPU` actors per GPU of the cluster or, without GPUs, one per CPU.

    Args:
        ray: The `ray` module, already connected.
        device: The `device` setting. With "cpu", the cluster's GPUs are ignored.
        max_worker_count: Upper bound on the number of slots; None for no limit.
    """

    # Ray does not report whether the job or a node failure killed an actor, so jobs are retried.
    max_attempts = 3

    def __init__(self, ray: Any, device: str, max_worker_count: int | None) -> None:
        self._ray = ray
        self._device = device
        self._max_worker_count = max_worker_count
        self._actor_class = ray.remote(max_concurrency=2)(_Actor)
        self._slots: dict[WorkerSlot, int] = {}
        self._last_query_time = -inf
        self._uses_gpus = False

    def get_slots(self) -> dict[WorkerSlot, int]:
        if time.monotonic() - self._last_query_time > _POLL_INTERVAL_SECONDS:
            self._slots = self._query_slots()
            self._last_query_time = time.monotonic()
        return self._slots

    def start_worker(self, slot: WorkerSlot) -> RayWorker:
        resources = (
            {"num_cpus": 0, "num_gpus": 1 / WORKERS_PER_GPU} if self._uses_gpus else {"num_cpus": 1}
        )
        node_id = slot.device.partition("/")[0]
        options = self._actor_class.options(**resources, label_selector={"ray.io/node-id": node_id})
        return RayWorker(self._ray, options.remote())

    def share_array(self, array: NDArray[Any]) -> SharedArray:
        """Copy `array` into the object store.

        Raises:
            TrainingFailedError: The object store, or the disk that it spills to, is full.
        """
        exceptions = self._ray.exceptions
        subject = f"Ray cannot store {array.nbytes / 2**20:,.0f} MiB of training data"
        try:
            object_ref = self._ray.put(np.asarray(array))
        except exceptions.ObjectStoreFullError:
            raise TrainingFailedError(
                f"{subject}: its object store is full; give it more memory, lower size (--size), "
                "or omit ray (--ray)."
            ) from None
        except exceptions.OutOfDiskError:
            raise TrainingFailedError(
                f"{subject}: its object store and the disk that it spills to are full; free some "
                "space, or set RAY_TMPDIR to another disk."
            ) from None
        return partial(_fetch_array, object_ref)

    def _query_slots(self) -> dict[WorkerSlot, int]:
        """Return the slots of the cluster's live nodes, as `get_slots` does."""
        resources_by_node = {
            node["NodeID"]: node["Resources"] for node in self._ray.nodes() if node["Alive"]
        }
        has_gpus = any(resources.get("GPU") for resources in resources_by_node.values())
        self._uses_gpus = self._device != "cpu" and has_gpus
        slots_by_node = [
            self._list_node_slots(node_id, resources)
            for node_id, resources in sorted(resources_by_node.items())
        ]
        # Under a worker limit, keep the current slots, then take from the nodes in round-robin.
        candidates = [pair for pair in chain.from_iterable(zip_longest(*slots_by_node)) if pair]
        candidates.sort(key=lambda pair: pair[0] not in self._slots)
        slots = dict(candidates[: self._max_worker_count])
        if self._uses_gpus:
            return slots
        # Each CPU worker reserves one core, so a node contributes as many cores as it has slots.
        slot_counts = Counter(slot.device for slot in slots)
        return {slot: slot_counts[slot.device] for slot in slots}

    def _list_node_slots(
        self, node_id: str, resources: Mapping[str, float]
    ) -> list[tuple[WorkerSlot, int]]:
        """Return one node's slots, each with the node's core count per GPU.

        A device is named "NODE_ID/GPU_INDEX", or "NODE_ID" when GPUs are not used.
        """
        core_count = int(resources.get("CPU", 0))
        gpu_count = int(resources.get("GPU", 0))
        if self._uses_gpus:
            devices = [f"{node_id}/{index}" for index in range(gpu_count)] * WORKERS_PER_GPU
        else:
            devices = [node_id] * core_count
        cores_per_gpu = max(1, core_count // max(1, gpu_count))
        return [
            (WorkerSlot(device, number), cores_per_gpu) for number, device in enumerate(devices)
        ]


class RayWorker:
    """The pool's handle to one `_Actor`."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray = ray
        self._actor = actor

    def send(self, function: Callable[[], Any]) -> None:
        self._call_actor(self._actor.send, function)

    def receive(self) -> WorkerMessage:
        return cast("WorkerMessage", self._call_actor(self._actor.receive))

    def stop(self) -> None:
        self._ray.kill(self._actor)

    def _call_actor(self, method: Any, *arguments: Any) -> Any:
        """Return the result of the actor's `method`, converting Ray's errors to `WorkerLostError`.

        The call itself can fail too, because it copies large `arguments` into the object store.
        """
        try:
            return self._ray.get(method.remote(*arguments))
        except self._ray.exceptions.RayError as error:
            lines = str(error).strip().splitlines() or [""]
            cause = lines[-1][:_MAX_CAUSE_LENGTH]
            raise WorkerLostError(f"{type(error).__name__}: {cause}") from None


class _Actor:
    """Runs the job loop in a background thread, so that its methods respond during a job."""

    def __init__(self) -> None:
        self._functions = SimpleQueue[Callable[[], Any]]()
        self._messages = SimpleQueue[WorkerMessage]()
        serve = partial(serve_jobs, self._functions.get, self._messages.put)
        threading.Thread(target=serve, daemon=True).start()

    def send(self, function: Callable[[], Any]) -> None:
        self._functions.put(function)

    def receive(self) -> WorkerMessage:
        return self._messages.get()


def _fetch_array(object_ref: Any) -> Any:
    """Get an array from the object store, with heartbeats so that a long transfer is no timeout."""
    import ray

    while True:
        ready_refs, _ = ray.wait([object_ref], timeout=_POLL_INTERVAL_SECONDS)
        if ready_refs:
            return ray.get(object_ref)
        report_progress(0.0)
