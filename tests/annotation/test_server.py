"""Access control and input validation of a server that the test starts on the loopback address."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.annotation.helpers import write_clips
from vidrift.annotation import AnnotationSession
from vidrift.annotation.server import AnnotationServer, open_listener
from vidrift.errors import VidriftError


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    cache = write_clips(directory, 4)[0]
    with (
        AnnotationSession(cache, directory / "labels.csv", "classification") as session,
        AnnotationServer(session, open_listener()) as server,
    ):
        yield server


def send_request(server, path, body=None, **headers):
    """A relative `path` is appended to the page's URL."""
    url = urlsplit(server.url)
    with closing(http.client.HTTPConnection(url.netloc)) as connection:
        target = path if path.startswith("/") else url.path + path
        text = body if body is None or isinstance(body, str) else json.dumps(body)
        connection.request("GET" if body is None else "POST", target, text, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def test_the_page_is_served_on_loopback_with_a_strict_policy(server):
    assert urlsplit(server.url).hostname == "127.0.0.1"
    response = send_request(server, "")
    assert response.status == 200
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert "unsafe" not in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/api/command", {}),
        ("/wrong/api/command", {}),
        ("/%C3%A9/api/command", {}),
        ("api/command", {"Host": "other.invalid"}),
        ("api/command", {"Host": "127.0.0.1.other.invalid"}),
        ("api/command", {"Origin": "http://other.invalid"}),
        ("api/command", {"Origin": "http://127.0.0.1:1"}),
        ("api/command", {"Origin": "null"}),
    ],
)
def test_a_request_without_the_token_or_from_elsewhere_is_refused(server, path, headers):
    assert (
        send_request(server, path, {"command": "create_class", "name": "x"}, **headers).status
        == 403
    )
    assert json.loads(send_request(server, "api/project", {}).text)["classes"] == []


def test_the_launch_url_works_once(server):
    path = urlsplit(server.create_launch_url()).path
    assert send_request(server, path).headers["Location"] == urlsplit(server.url).path
    assert send_request(server, path).status == 403


@pytest.mark.parametrize(
    "path", ["../routes.py", "js/%2e%2e/%2e%2e/routes.py", "labels.csv", "totals.csv"]
)
def test_no_other_file_is_served(server, path):
    assert send_request(server, path).status == 404


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("command", "{", "JSON object"),
        ("command", {"command": "unknown"}, "Unknown command"),
        (
            "command",
            {"command": "set_label", "item": 0, "start": 0, "end": 1, "label": "x"},
            "no class",
        ),
        ("item", {"item": -1}, "from 0 to 3"),
        ("frames", {"item": "0.mp4"}, "integer"),
        ("frames", {"item": 0, "start": 0, "stride": 0, "count": 10**6}, "count"),
        (
            "frames",
            {"item": 0, "start": 0, "stride": 0, "count": 1},
            "0.mp4: the file cannot be read",
        ),
    ],
)
def test_invalid_input_gets_a_message(server, name, body, message):
    response = send_request(server, f"api/{name}", body)
    assert response.status == 400
    assert message in json.loads(response.text)["error"]


def test_a_port_in_use_is_reported(server):
    with pytest.raises(VidriftError, match="Choose another"):
        open_listener(urlsplit(server.url).port)
