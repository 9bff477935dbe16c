"""How a Dask cluster gets a run's model. This is imported only when a `Client` is given."""

from typing import Any

from distributed import WorkerPlugin

from mcmc.execution.worker import receive_model, release_model


class ModelPlugin(WorkerPlugin):
    def __init__(self, token: str, payload: bytes) -> None:
        self.token = token
        self.payload = payload

    def setup(self, worker: Any) -> None:
        receive_model(self.token, self.payload)

    def teardown(self, worker: Any) -> None:
        release_model(self.token)
