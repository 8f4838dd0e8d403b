import pytest

from touchup_pipeline.sources.images import hosts
from touchup_pipeline.sources.images.cache import ImageCache
from touchup_pipeline.sources.images.fetch import fetch_images


@pytest.fixture
def get(shop, tmp_path):
    def get(*paths, private_hosts=True):
        urls = [shop.url + path if path.startswith("/") else path for path in paths]
        found = fetch_images(urls, ImageCache(tmp_path / "cache"), private_hosts)
        return [found.get(url) for url in urls]

    return get


def test_a_host_gets_several_requests_at_once_but_not_many(get, shop):
    assert get(*(f"/slow/{n}" for n in range(40))) == [None] * 40
    assert 1 < shop.max_busy <= hosts.MAX_REQUESTS_PER_HOST


def test_retry_after_is_honoured(get, shop):
    assert get("/throttles/1") == [None]
    first, second = shop.requests["/throttles/1"]
    assert second - first >= 1


def test_a_host_that_asks_for_too_long_a_wait_is_left_alone(get, shop):
    assert set(get(*(f"/closed/{n}" for n in range(100)))) == {"unreachable"}
    assert sum(map(len, shop.requests.values())) <= hosts.MAX_REQUESTS_PER_HOST


def test_an_unreadable_retry_after_is_ignored(get, shop):
    assert get("/mumbles/1") == [None]
    assert len(shop.requests["/mumbles/1"]) == 2


def test_only_what_may_pass_is_retried(get, shop):
    paths = ("/ok/1", "/dead/1", "/huge/1", "/outage/1")
    assert get(*paths) == [None, "dead link", "too large", "unreachable"]
    shop.requests.clear()
    shop.is_out = False
    assert get(*paths) == [None, "dead link", "too large", None]
    assert list(shop.requests) == ["/outage/1"]


def test_a_host_that_is_down_is_left_alone(get, shop):
    assert set(get(*(f"/outage/{n}" for n in range(1000)))) == {"unreachable"}
    assert len(shop.requests) < 200


def test_private_addresses_need_leave(get, shop):
    by_name = f"http://localhost:{shop.server_port}/ok/1"
    assert get("/ok/1", by_name, private_hosts=False) == ["private address"] * 2
    assert not shop.requests
    assert get("/ok/1") == [None]


def test_a_redirect_is_checked_like_the_first_address(get, shop, monkeypatch):
    verdicts = iter([True, False])  # the shop stands for a public host, and then a private one
    monkeypatch.setattr(hosts, "is_public", lambda address: next(verdicts))
    assert get("/moved/~ok~1", private_hosts=False) == ["private address"]
    assert list(shop.requests) == ["/moved/~ok~1"]


def test_only_http_is_fetched(get, tmp_path):
    file = (tmp_path / "dot.gif").as_uri()
    found = get(file, f"/moved/{file.replace('/', '~')}", "dot.gif", "http://[", "/moved/~ok~1")
    assert found == [*["not an http or https URL"] * 4, None]


@pytest.mark.parametrize(
    "address",
    [
        "10.0.0.1",
        "169.254.0.1",
        "100.64.0.1",
        "0.0.0.0",
        "::1",
        "::ffff:127.0.0.1",
        "fd00::1",
        "64:ff9b::a00:1",
        "224.0.0.1",
    ],
)
def test_which_addresses_are_private(address):
    assert not hosts.is_public(address) and hosts.is_public("1.2.3.4")
