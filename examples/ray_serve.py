"""Serves a run on this machine: python examples/ray_serve.py RUN [PORT]

curl http://127.0.0.1:8000 -d '{"I1": 5, "C1": "68fd1e64"}'
"""

import sys
import threading
from contextlib import suppress
from pathlib import Path

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import ranking
from ranking.ray_runtime.private_ray import private_ray
from ranking.ray_runtime.serve_replica import listen_on_node_address


@serve.deployment
class Scorer:
    def __init__(self, run_dir: str) -> None:
        listen_on_node_address()
        self.model = ranking.load(run_dir)

    async def __call__(self, request: Request) -> JSONResponse:
        """One JSON object, or a list of them, to a probability for each."""
        try:
            probabilities = self.model.predict(await request.json())
        except (ranking.DataError, ValueError) as error:  # a bad row, or no JSON
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse({"probability": probabilities.tolist()})


def deploy(run_dir: str, port: int) -> None:
    """On the Ray that is running."""
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(Scorer.bind(str(Path(run_dir).resolve())))


def main(run_dir: str, port: str = "8000") -> None:
    # Unlike Ray's own start, this one contacts no one.
    with suppress(KeyboardInterrupt), private_ray():
        deploy(run_dir, int(port))
        print(f"Serving on http://127.0.0.1:{port} until Ctrl-C", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
