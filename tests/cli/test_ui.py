import json
import socket

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from tests.support import SMALL_BERT, Touchup
from touchup_pipeline.assets.display import PLOT_WIDTH_PX
from touchup_pipeline.stages.catalog import STAGES

PATIENCE_MS = 180_000


def launch(page, config):
    page.locator(".CodeMirror").evaluate("(box, text) => box.CodeMirror.setValue(text)", config)
    expect(page.get_by_text("No errors")).to_be_visible(timeout=PATIENCE_MS)
    page.get_by_role("button", name="Launch Run").click()
    expect(page.get_by_text("Success", exact=True).first).to_be_visible(timeout=PATIENCE_MS)


@pytest.mark.slow
def test_a_dataset_is_added_run_and_followed_in_the_browser(installed, tmp_path, tables, page):
    touchup = Touchup(tmp_path, installed.command)
    settings = {"source": {"path": str(tables)}, "encoder": {"model": str(SMALL_BERT)}}
    config = {"name": "shop", **settings, "benchmark": {"models": []}}
    with touchup.ui(TOUCHUP_QUIET_SECONDS="3600") as (process, dagster, _):
        page.goto(f"{dagster}/jobs")
        page.get_by_role("link", name="add_dataset").first.click()
        page.get_by_role("tab", name="Launchpad").click()
        launch(page, json.dumps({"ops": {"add": {"config": config}}}))

        query = {"query": "{ assetNodes { assetKey { path } } }"}
        listed = httpx.post(f"{dagster}/graphql", json=query, trust_env=False, timeout=60).json()
        assert {node["assetKey"]["path"][0] for node in listed["data"]["assetNodes"]} == set(STAGES)

        page.goto(f"{dagster}/asset-groups")
        page.get_by_role("button", name="Materialize all").click()
        page.get_by_role("dialog").get_by_role("button", name="All", exact=True).click()
        page.get_by_role("button", name="Launch 1 run").click()
        expect(page.get_by_role("dialog")).to_be_hidden(timeout=PATIENCE_MS)
        page.goto(f"{dagster}/runs")
        expect(page.get_by_text("Success", exact=True)).to_have_count(2, timeout=PATIENCE_MS)

        page.goto(f"{dagster}/assets/graph?view=checks")
        expect(page.get_by_role("button", name="Execute all")).to_be_disabled(timeout=PATIENCE_MS)
        page.goto(f"{dagster}/assets/finetuned_encoder")
        page.get_by_role("row", name="training").get_by_text("Show Markdown").click()
        plot = page.get_by_role("dialog").locator("img[alt=training]")
        expect(plot).to_have_js_property("naturalWidth", PLOT_WIDTH_PX)
        expect(plot).to_be_in_viewport(ratio=1)

        page.goto(f"{dagster}/assets/report")
        page.goto(page.locator("a[href*='report.html']").first.get_attribute("href"))
        report = page.frame_locator("iframe").get_by_role("heading", name="Recommendations")
        expect(report).to_be_visible(timeout=PATIENCE_MS)

        page.set_viewport_size({"width": 2200, "height": 1000})
        _, mlflow = (process.stdout.readline().split()[1] for _ in range(2))  # shown again
        page.goto(mlflow)
        expect(page.get_by_role("link", name="v1: small_bert")).to_be_visible(timeout=PATIENCE_MS)
        with page.expect_popup() as opened:
            page.locator("a[href$='models/shop/versions/1']").click()
        page = opened.value
        expect(page.get_by_text("the pretrained encoder").first).to_be_visible(timeout=PATIENCE_MS)

        servers = psutil.Process(process.pid).children(recursive=True)
        sockets = [link for server in servers for link in _listening(server)]
        assert {link.laddr.ip for link in sockets} == {"127.0.0.1"}
    assert process.returncode == 0
    assert [p for p in servers if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


def test_a_taken_port_is_named(touchup):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = touchup("ui", "--dagster-port", taken.getsockname()[1])
    assert result.returncode == 1 and "--dagster-port" in result.stderr


def _listening(process):
    try:
        return [link for link in process.net_connections() if link.status == psutil.CONN_LISTEN]
    except psutil.NoSuchProcess:
        return []
