"""`examples/ray_serve.py`, over loopback."""

import http.client
import ipaddress
import json
import runpy
import socket

import psutil

from tests.support.paths import ROOT
from tests.support.scoring import close


def test_it_serves_a_run_on_loopback_alone(ray_cluster, run, model):
    import ray
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def post(body):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    requests = [{"I1": 5, "C1": "68fd1e64"}, {"I2": 0.5, "C3": "ab", "C4": None}]
    try:
        runpy.run_path(str(ROOT / "examples" / "ray_serve.py"))["deploy"](str(run), port)
        for given in (requests, requests[1]):
            status, answer = post(json.dumps(given))
            assert status == 200
            close(answer["probability"], model.predict(given))
        status, answer = post('{"I1": "many"}')
        assert (status, "I1 is 'many'" in answer["error"]) == (400, True)
        assert post("{")[0] == 400

        actors = [each for each in ray._private.state.actors().values() if each["State"] == "ALIVE"]
        listeners = [
            (actor["ActorClassName"], ipaddress.ip_address(each.laddr.ip.removeprefix("::ffff:")))
            for actor in actors
            for each in psutil.Process(actor["Pid"]).net_connections()
            if each.status == psutil.CONN_LISTEN
        ]
        assert any("Scorer" in name for name, _ in listeners)
        assert [(name, address) for name, address in listeners if not address.is_loopback] == []
    finally:
        serve.shutdown()
