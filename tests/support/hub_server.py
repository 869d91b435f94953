"""Pointing the Hub's client at a stand-in on 127.0.0.1."""

import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from huggingface_hub import constants


@contextmanager
def serving_as_hub(handler, monkeypatch, cache):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        settings = {"ENDPOINT": address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (settings | {"HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_XET": True}).items():
            monkeypatch.setattr(constants, name, value)
        yield
        server.shutdown()
