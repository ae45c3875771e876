"""Who may look and act, on a real `hostbus web`."""

import json
import signal
import socket
import ssl
import stat
import subprocess
from pathlib import Path

import httpx2
import pytest

from hostbus.testing import require_program

PATHS = ["/", "/jobs", "/sessions", "/new", "/settings", "/jobs/events", "/jobs/start", "/static/console.js"]
PATHS += ["/absent", "/jobs/", "/healthz/events"]
SAVE = {"url": "/settings/models", "data": {"models": "openai:a"}}


def sign_in(desk, **headers):
    """The response, and the header that a browser's actions have."""
    response = desk.stranger.get("/", params={"token": desk.token}, headers=headers)
    return response, {"X-Hostbus-Key": response.headers["location"].partition("#key=")[2]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "OPTIONS"])
def test_every_path_but_healthz_needs_the_token(web, method):
    assert {path: web.stranger.request(method, path).status_code for path in PATHS} == dict.fromkeys(PATHS, 401)
    assert web.stranger.get("/healthz").text == "ok"


def test_a_wrong_token_is_as_good_as_none(web):
    for wrong in (web.token[:-1], f"{web.token}x", "", "é"):
        assert web.stranger.get("/", params={"token": wrong}).status_code == 401
        assert web.stranger.get("/", headers={"Authorization": f"Bearer {wrong}".strip().encode()}).status_code == 401
    name = next(iter(sign_in(web)[0].cookies))
    web.stranger.cookies.clear()
    assert web.stranger.get("/", headers={"Cookie": f"{name}=wrong"}).status_code == 401


def test_the_token_is_exchanged_for_a_cookie_and_leaves_the_address(web):
    response = web.stranger.get("/jobs", params={"state": "failed", "token": web.token})

    assert (response.status_code, response.headers["location"].partition("#")[0]) == (303, "/jobs?state=failed")
    cookie = response.headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "Secure" in cookie) == (True, True, False)
    assert web.token not in str(response.headers)
    assert web.stranger.get("/jobs").status_code == 200


def test_an_action_needs_a_bearer_token_or_the_browsers_key(web):
    _, key = sign_in(web)

    assert web.stranger.post(**SAVE).status_code == 403
    assert web.rows("SELECT name FROM web_models") == []
    assert web.stranger.post(**SAVE, headers=key).status_code == 200
    assert web.rows("SELECT name FROM web_models") == [("openai:a",)]
    assert web.act("settings/models", models="") == {"message": "Saved."}
    assert web.http.get("/settings/models").status_code == 405


def test_host_and_origin_must_be_the_consoles(web):
    own = f"localhost:{web.port}"
    assert web.http.get("/", headers={"Host": own.upper(), "Origin": f"http://{own}"}).status_code == 200
    hosts = [{"Host": host} for host in ("other.example", f"other.example:{web.port}", "localhost:1")]
    origins = [
        {"Origin": origin} for origin in ("http://other.example", "null", "http://localhost:1", f"https://{own}")
    ]
    for headers in (*hosts, *origins):
        assert web.http.get("/", headers=headers).status_code == 403, headers
        assert web.http.post(**SAVE, headers=headers).status_code == 403, headers
        assert web.stranger.get("/", params={"token": web.token}, headers=headers).status_code == 403, headers


def test_every_answer_has_a_strict_content_security_policy(web):
    answers = [web.http.get(path) for path in ("/", "/absent", "/jobs?id=absent", "/static/console.js")]
    for answer in (*answers, web.stranger.get("/"), web.http.post("/jobs/cancel")):
        policy = dict(each.split(maxsplit=1) for each in answer.headers["content-security-policy"].split(";"))
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert set(policy.values()) == {"'none'", "'self'"}
        assert answer.headers["x-content-type-options"] == "nosniff"


def test_it_is_on_loopback_with_a_private_token_and_a_taken_port_is_named(web):
    assert web.origin == f"http://127.0.0.1:{web.port}"
    assert stat.S_IMODE((web.home / "web-token").stat().st_mode) == 0o600
    second = web.run("web", "--port", web.port, "--preset", "trial")
    assert (second.returncode, f"port {web.port}" in second.stderr) == (2, True)


def test_behind_a_proxy_its_address_is_printed_and_accepted(desk):
    desk.configure({"web": {"origins": ["HTTPS://Console.Example:443/"]}})
    desk.env["HOSTBUS_WEB_TOKEN"] = "a-token-from-the-environment"
    desk.serve(free_port())
    proxied = {"Host": "console.example", "Origin": "https://console.example"}

    assert desk.url == "https://console.example/?token=a-token-from-the-environment"
    response, key = sign_in(desk, **proxied)
    cookie, _, attributes = response.headers["set-cookie"].partition(";")
    assert "Secure" in attributes
    assert desk.stranger.post(**SAVE, headers=proxied | key | {"Cookie": cookie}).status_code == 200
    assert desk.http.get("/", headers=proxied | {"Origin": "http://console.example"}).status_code == 403
    # Some proxies put the console's own address in Host.
    assert "Secure" in sign_in(desk, **{"X-Forwarded-Proto": "https"})[0].headers["set-cookie"]
    assert desk.http.get("/jobs/", headers=proxied).status_code == 404  # Not a redirect to plain http.


def test_it_serves_tls_and_ends_on_a_signal_with_a_stream_open(desk):
    key, certificate = desk.home / "key", desk.home / "certificate"
    options = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    making = [require_program("openssl"), *options.split(), "-keyout", key, "-out", certificate]
    subprocess.run(making, check=True, capture_output=True)
    desk.configure({"web": {"certificate": str(certificate), "private_key": str(key)}})
    desk.serve(verify=ssl.create_default_context(cafile=certificate))

    assert desk.url.startswith("https://127.0.0.1:")
    assert "Secure" in sign_in(desk)[0].headers["set-cookie"]
    with pytest.raises(httpx2.TransportError):
        desk.http.get(f"http://127.0.0.1:{desk.port}/")
    with desk.http.stream("GET", "/jobs/events") as stream:
        lines = stream.iter_lines()
        assert "No jobs yet" in json.loads(next(lines).removeprefix("data: "))["html"]
        desk.server.send_signal(signal.SIGTERM)
        assert desk.server.communicate(timeout=60) == ("", "")
    assert desk.server.returncode == 0


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bind": "192.0.2.1"}, "only with origins that are all https"),
        ({"bind": "192.0.2.1", "origins": ["http://console.example"]}, "only with origins that are all https"),
        ({"bind": "localhost"}, "is an IP address"),
        ({"origins": ["https://console.example/path"]}, "with no path"),
        ({"private_key": "key"}, "goes with a certificate"),
        ({"certificate": str(Path(__file__))}, "Cannot use the certificate"),
    ],
    ids=["bind", "plain origin", "name", "path", "key", "certificate"],
)
def test_unsafe_or_wrong_settings_are_refused(desk, settings, cause):
    desk.configure({"web": settings})

    done = desk.run("web", "--port", 0, "--preset", "trial")

    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
