import itertools
import json
import shutil
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

import httpx
import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from tests.serving.conftest import MARKUP
from tests.support import COMMAND, free_port, serving, until
from touchup_pipeline import load_recommender
from touchup_pipeline.serving import http
from touchup_pipeline.serving.follower import Follower
from touchup_pipeline.serving.http import LOOPBACK_NAMES, MAX_BODY_BYTES, create_app
from touchup_pipeline.serving.request import parse_request
from touchup_pipeline.storage.home import Home

JSON_HEADERS = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def client(two_versions):
    follower = Follower(Home(two_versions / ".touchup"), "shop", "champion", ["Price", "in_stock"])
    return TestClient(create_app(follower, LOOPBACK_NAMES), "http://127.0.0.1")


@pytest.mark.parametrize(
    ("body", "options"),
    [
        ({"ids": ["n0"]}, "--id n0"),
        ({"ids": ["n0", "n1"], "k": 3, "unlinked": True}, "--id n0 --id n1 -k 3 --unlinked"),
        (
            {"text": "tiger", "where": {"price": [1.5, 7.5]}, "exclude": ["n7"]},
            "--text tiger --where price=1.5 --where price=7.5 --exclude n7",
        ),
    ],
)
def test_the_answer_is_what_the_command_prints(client, shop, body, options):
    answer = client.post("/recommend", json=body).json()
    assert answer["results"] and answer == shop.touchup.json("similar", "shop", *options.split())


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ('{"ids": ["nobody"]}', 404, "has no id 'nobody'"),
        ("{}", 422, "Give either"),
        ('{"ids": ["n0"], "text": "a"}', 422, "Give either"),
        ('{"id": "n0"}', 422, "unknown field `id`"),
        ('{"ids": "n0"}', 422, "got `str` - at `$.ids`"),
        ('{"ids": ["n0"], "k": 0}', 422, ">= 1 - at `$.k`"),
        ('{"ids": ["n0"], "k": NaN}', 422, "must be a JSON object"),
        ('{"ids": ["n0"], "k": 1001}', 422, "<= 1000"),
        (f'{{"ids": {list(range(101))}}}', 422, "length <= 100"),
        ('{"ids": ["n0"], "where": {"color": ["red"]}}', 422, "no column 'color'"),
        ('{"ids": ["n0"], "where": {"in_stock": ["maybe"]}}', 422, "true or false"),
        ('{"ids": ["n0"], "where": {"price": [[1]]}}', 422, "got `array` - at `$.where"),
        ('{"text": " "}', 422, "text is empty"),
        ('{"text": "\\ud800"}', 422, "must be a JSON object"),
        ('{"image": "\\ud800"}', 422, "must be a JSON object"),
        ('{"image": "shop/photo.jpg"}', 422, "not an image in base64"),
        ('{"image": "AAAA"}', 422, "cannot take an image"),
        ('{"ids": [', 422, "must be a JSON object"),
        ("[]", 422, "Expected `object`"),
        (b'{"text": "\xff"}', 422, "must be a JSON object"),
        pytest.param(f'{{"{"x" * 1000}": 1}}', 422, "unknown field", id="long key"),
        pytest.param("x" * (MAX_BODY_BYTES + 1), 413, "Too Large", id="oversized"),
    ],
)
def test_a_bad_request_is_told_why(client, body, status, cause):
    reply = client.post("/recommend", content=body, headers=JSON_HEADERS)
    assert reply.status_code == status and cause in reply.text and len(reply.text) < 400


def test_private_columns_are_indistinguishable_from_missing_ones(client):
    def query(column, value):
        return client.post("/recommend", json={"ids": ["n0"], "where": {column: [value]}})

    expected = query("missing", "Acme")
    assert expected.status_code == 422
    assert expected.json()["detail"].endswith("are 'id', 'label', 'price', 'in_stock'.")
    for column in ("maker", "MAKER", "split"):
        response = query(column, "Acme")
        assert response.status_code == 422
        assert response.text == expected.text.replace("missing", column)
    assert query("label", 3).json()["results"] and query("id", "n5").json()["results"]
    attributes = client.get("/items?q=n23").json()[0]["attributes"]
    assert attributes == {"label": "7", "price": 3.5, "in_stock": True}


def test_no_attribute_is_exposed_by_default(shop):
    client = TestClient(create_app(Follower(Home(shop.touchup.home), "shop", "champion")))
    responses = [client.get(path) for path in ("/items", "/health", "/openapi.json")]
    responses += [
        client.post("/recommend", json={"ids": ["n0"], "where": where})
        for where in ({}, {"stock": [1]})
    ]
    assert [response.status_code for response in responses] == [200, 200, 200, 200, 422]
    for private_word in ("price", "in_stock", "maker", "Acme"):
        assert not any(private_word in response.text for response in responses)


def test_exposing_an_unknown_column_fails_at_startup(shop):
    result = shop.touchup("serve", "shop", "--port", 0, "--expose-column", "prize")
    assert result.returncode == 1 and "--expose-column: There is no column 'prize'" in result.stderr


@pytest.mark.parametrize(
    "build_body",
    [
        lambda: {"where": {f"column{n}": [[]] * 10_000 for n in range(20)}},
        lambda: dict.fromkeys(map(str, range(100_000)), 0),
        lambda: {"exclude": ["ab"] * 600_000},
    ],
    ids=["invalid values", "unknown keys", "long list"],
)
def test_invalid_request_needs_memory_proportional_to_its_size(client, build_body):
    body = json.dumps(build_body()).encode()
    client.get("/health")
    tracemalloc.start()
    try:
        response = client.post("/recommend", content=body, headers=JSON_HEADERS)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert response.status_code == 422 and peak_bytes < 5 * len(body)


def test_largest_documented_filter_is_parsed():
    where = {f"column{n}": [f"a, {i}" for i in range(10_000)] for n in range(20)}
    assert parse_request(json.dumps({"where": where}).encode()).where == where


@pytest.fixture
def stalled_request(client, monkeypatch, request):
    """A real server with one short timeout, and a connection whose body never arrives."""
    monkeypatch.setattr(http, request.param, 0.1)
    server = http.create_server(client.app)
    listener = socket.create_server(("127.0.0.1", 0))
    thread = Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    with socket.create_connection(listener.getsockname(), timeout=30) as connection:
        connection.sendall(
            b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            b"Content-Length: 100\r\nExpect: 100-continue\r\n\r\n"
        )
        response = connection.makefile("rb")
        assert response.readline().startswith(b"HTTP/1.1 100")
        yield server, thread, response
        response.close()
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize("stalled_request", ["SHUTDOWN_TIMEOUT_SECONDS"], indirect=True)
def test_stalled_client_does_not_block_shutdown(stalled_request):
    server, thread, response = stalled_request
    server.should_exit = True
    thread.join(30)
    assert not thread.is_alive()
    assert b"HTTP/1.1 408" in response.read()


@pytest.mark.parametrize("stalled_request", ["BODY_TIMEOUT_SECONDS"], indirect=True)
def test_stalled_body_gets_408_and_is_disconnected(stalled_request):
    _, _, response = stalled_request
    assert b"HTTP/1.1 408" in response.read()


def test_only_the_catalog_is_shown_and_only_under_a_local_name(client):
    assert client.get("/items?q=n23").json()[0]["id"] == "n23"
    assert client.get("/items", params={"q": "ONERROR (1)"}).json()[0]["text"] == MARKUP
    assert client.get("/image?id=n0").headers["Content-Type"] == "image/jpeg"
    assert {client.get("/image", params={"id": i}).status_code for i in ("blank", "photo.jpg")} == {
        404
    }
    assert client.get("/health", headers={"Host": "shop.example"}).status_code == 400


def test_it_answers_without_its_registry_and_its_files(own_shop, tmp_path):
    home = Home(own_shop.home)
    client = TestClient(create_app(follower := Follower(home, "shop", "champion", ["maker"])))
    bodies = [{"ids": ["n9"], "where": {"maker": ["Acme"]}}, {"text": "tiger"}]
    expected = [load_recommender("models:/shop/1").recommend(**body) for body in bodies]
    shutil.move(home.mlflow, tmp_path / "away")
    follower.update()
    assert "holds no registry" in client.get("/health").json()["registry_error"]
    assert [client.post("/recommend", json=body).json() for body in bodies] == expected

    shutil.move(tmp_path / "away", home.mlflow)
    own_shop("promote", "shop", 2)
    follower.update()
    health = client.get("/health").json()
    assert (health["model_uri"], health["registry_error"]) == ("models:/shop/2", None)


@pytest.fixture
def url(own_shop):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with serving([*COMMAND, "serve", "shop", "--port", port], f"{url}/health"):
        yield url


@pytest.mark.slow
def test_under_load_it_follows_the_alias_and_a_refresh(own_shop, url):
    bodies, done = [{"ids": ["n3"]}, {"text": "garden"}], Event()
    versions = [load_recommender(f"models:/shop/{number}") for number in (1, 2)]
    expected = [version.recommend(**body) for version in versions for body in bodies]

    def ask(body):
        return httpx.post(f"{url}/recommend", json=body, trust_env=False, timeout=60)

    def keep_asking(body):
        return [ask(body) for _ in iter(lambda: done.wait(0.02), True)]

    with ThreadPoolExecutor() as pool:
        clients = pool.map(keep_asking, bodies)
        try:
            assert ask(bodies[0]).json() == expected[0]
            own_shop("promote", "shop", 2)
            until(lambda: ask(bodies[0]).json() == expected[2])
        finally:
            done.set()
    assert all(reply.json() in expected for reply in itertools.chain(*clients))

    with (own_shop.folder / "shop/nodes.csv").open("a") as nodes:
        nodes.write("new,tiger 7,7,,99,true,Acme\n")
    own_shop("refresh", "shop")
    until(lambda: ask({"ids": ["new"]}).is_success)


@pytest.mark.slow
def test_the_pages_work_in_a_browser(url, page):
    dialogs, recommender = [], load_recommender("models:/shop@champion")
    page.on("dialog", lambda dialog: (dialogs.append(dialog), dialog.dismiss()))

    def shows(**query):
        expected = [result["id"] for result in recommender.recommend(k=12, **query)["results"]]
        expect(page.locator("#results b")).to_have_text(expected, timeout=60_000)

    page.goto(url)
    page.get_by_role("searchbox").fill("onerror")
    page.keyboard.press("Enter")
    expect(page.locator("#results p")).to_have_text([MARKUP], timeout=60_000)
    page.locator("#results a").click()
    shows(ids="markup")
    page.wait_for_function("document.querySelector('#results img').naturalWidth > 0")
    page.goto(f"{url}/#id=n0")
    page.get_by_label("Leave out linked items").check()
    shows(ids="n0", unlinked=True)
    page.get_by_role("searchbox").fill("a new violin")
    page.get_by_text("Try as a new item").click()
    shows(text="a new violin")
    page.goto(f"{url}/#id=nobody")
    expect(page.get_by_role("alert")).to_contain_text("no id 'nobody'")
    page.get_by_role("link", name="API").click()
    page.get_by_text("/recommend").wait_for()
    assert not dialogs
