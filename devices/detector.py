"""The one detector for every simulation: it evaluates a function where the motors stand."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import CancelledError, Executor, Future
from functools import partial
from typing import Any

import numpy as np
from bluesky.protocols import Readable
from numpy.typing import NDArray
from ophyd.ophydobj import OphydObject
from ophyd.status import DeviceStatus

from phasescout.devices.workers import Simulation, evaluate

Value = float | str | NDArray[np.float64]
_Place = tuple[float | str, ...]


class SimulationDetector(OphydObject):
    """On `trigger`, evaluate `function(point)` in the background, and read back the values that it returns.

    Args:
        function: takes the readbacks by name and returns numbers, text or arrays by data key, the same keys each time.
        motors: what to read for each name of the point.
        executor: where to evaluate it; by default in a thread. Other processes need a function that pickles.
        workers: how many points a plan should keep in flight with `prefetch`.
        duration: the least time in seconds that a reading takes.
        example: values like the function's, so that `describe` need not evaluate it before the first reading.
    """

    def __init__(
        self,
        function: Simulation,
        motors: Mapping[str, Readable[Any]],
        *,
        name: str = "simulation",
        executor: Executor | None = None,
        workers: int = 1,
        duration: float = 0.0,
        example: Mapping[str, Any] | None = None,
    ) -> None:
        if workers < 1 or not duration >= 0:
            raise ValueError(f'detector "{name}": "workers" must be 1 or more, and "duration" 0 or more.')
        super().__init__(name=name)
        self.function, self.motors, self.workers, self.duration = function, dict(motors), workers, duration
        self._executor = executor
        self._data_keys = None if example is None else _described(_values(example))
        self._prefetched: dict[_Place, list[Future[Any]]] = {}
        self._triggered: Future[Any] | None = None
        self._reading: dict[str, dict[str, Any]] | None = None

    def prefetch(self, point: Mapping[str, Any]) -> None:
        """Start on a point, given by motor name, and return at once. A later `trigger` there takes the result."""
        place = self._place(point)
        self._prefetched.setdefault(place, []).append(self._start(place))

    def ready(self, point: Mapping[str, Any]) -> bool:
        """Say whether a result, or a failure, awaits `trigger` at this point. One that is not in flight is started."""
        if self._place(point) not in self._prefetched:
            self.prefetch(point)
        return any(future.done() for future in self._prefetched[self._place(point)])

    def trigger(self) -> DeviceStatus:
        """Take a reading where the motors stand. The status fails if the function does."""
        status = DeviceStatus(self)
        place = self._place(self._readbacks())
        self._reading = None
        self._triggered = self._claim(place) if place in self._prefetched else self._start(place)
        self._triggered.add_done_callback(partial(self._finish, status))
        return status

    def read(self) -> dict[str, dict[str, Any]]:
        if self._reading is None:
            raise RuntimeError(f'detector "{self.name}" has no reading. Trigger it, and wait until that succeeds.')
        return dict(self._reading)

    def describe(self) -> dict[str, dict[str, Any]]:
        """Describe the data keys. With no `example` and no reading yet, that takes one evaluation."""
        if self._data_keys is None:
            self._data_keys = _described(_values(self._start(self._place(self._readbacks())).result()))
        return {key: dict(description) for key, description in self._data_keys.items()}

    def read_configuration(self) -> dict[str, Any]:
        return {}

    def describe_configuration(self) -> dict[str, Any]:
        return {}

    def _readbacks(self) -> dict[str, Any]:
        readings: dict[str, Any] = {name: motor.read() for name, motor in self.motors.items()}
        return {name: readings[name][motor.name]["value"] for name, motor in self.motors.items()}

    def _place(self, point: Mapping[str, Any]) -> _Place:
        return tuple(point[name] if isinstance(point[name], str) else float(point[name]) for name in self.motors)

    def _start(self, place: _Place) -> Future[Any]:
        # The arguments are bound here because Dask looks inside those that it is handed.
        job = partial(evaluate, self.function, dict(zip(self.motors, place, strict=True)), self.duration)
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(job() if self._executor is None else self._executor.submit(job).result())
            except BaseException as error:  # Even a user's sys.exit() must fail the reading rather than hang it.
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

        # Submitting pickles the job and may talk to a scheduler, so that too stays off the RunEngine's loop.
        threading.Thread(target=work, name=f"{self.name} evaluating", daemon=True).start()
        return future

    def _claim(self, place: _Place) -> Future[Any]:
        waiting = self._prefetched[place]
        future = max(waiting, key=Future.done)
        waiting.remove(future)
        if not waiting:
            del self._prefetched[place]
        return future

    def _finish(self, status: DeviceStatus, future: Future[Any]) -> None:
        try:
            values = _values(future.result())
            self._require_same_keys(_described(values))
        except CancelledError:
            status.set_exception(RuntimeError("the executor cancelled the simulation"))
        except Exception as error:
            status.set_exception(error)
        else:
            # A trigger that the plan gave up on must not pass for the reading of a later point.
            if future is self._triggered:
                self._reading = {key: {"value": value, "timestamp": time.time()} for key, value in values.items()}
            status.set_finished()

    def _require_same_keys(self, data_keys: dict[str, dict[str, Any]]) -> None:
        """A run describes its data once, and an event that departs from that would end the plan."""
        self._data_keys = self._data_keys or data_keys
        if data_keys != self._data_keys:
            raise ValueError(
                f"the simulation returned {_summary(data_keys)}, but its readings are {_summary(self._data_keys)}. "
                "Return the same keys and shapes at every point."
            )


def _values(result: object) -> dict[str, Value]:
    """Make every number a float: a catalog fixes a column's type by its first value."""
    if not isinstance(result, Mapping) or not result or not all(isinstance(key, str) for key in result):
        raise TypeError(f'the simulation returned {result!r:.60}. Return values by data key, as {{"phase": "FCC"}}.')
    values: dict[str, Value] = {}
    for key, value in result.items():
        if isinstance(value, str):
            values[key] = str(value)
            continue
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise TypeError(f'the simulation returned {value!r:.60} for "{key}". Return a number, text or an array.')
        values[key] = array.astype(float) if array.ndim else float(array)
    return values


def _described(values: Mapping[str, Value]) -> dict[str, dict[str, Any]]:
    return {key: {"source": "simulation", **_data_type(value)} for key, value in values.items()}


def _data_type(value: Value) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"dtype": "array", "dtype_numpy": value.dtype.str, "shape": list(value.shape)}
    return {"dtype": "string" if isinstance(value, str) else "number", "shape": []}


def _summary(data_keys: Mapping[str, Mapping[str, Any]]) -> str:
    return ", ".join(f'"{key}" ({each["dtype"]}{each["shape"] or ""})' for key, each in data_keys.items())
