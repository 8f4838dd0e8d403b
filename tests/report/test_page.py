import pytest

from tests.support import topic_graph, write_tables

# With a common tag such as </div>, the column would be read as HTML and cleaned.
MARKUP = "<img src=http://127.0.0.1:9/x onerror=alert(1)></body>"


@pytest.mark.slow
def test_the_page_is_self_contained_and_keeps_text_as_text(pipeline, tables, page):
    pipeline.last_stage = "report"
    texts, edges, topics = topic_graph()
    write_tables(tables, [f"{text} {MARKUP}" for text in texts], edges, topics)
    pipeline.run()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(pipeline.file("report", "report.html").as_uri())
    text = page.inner_text("body")
    assert text.split("\n\n")[1] == pipeline.record("report").tags["headline"]
    assert f"{pipeline.record('refreshed_homophily').metrics['valid']:.3f}" in text
    assert page.locator(".sample").count() == 5 and text.count(MARKUP) == 5 * 11
    assert page.locator(".card.link").count() > 0
    widths = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)")
    assert len(widths) == 3 and all(widths)
    assert requests == [page.url]
    page.set_viewport_size({"width": 375, "height": 800})
    page.get_by_text("All figures").click()
    assert min(card.bounding_box()["width"] for card in page.locator(".card").all()) > 150
    assert page.evaluate("document.documentElement.scrollWidth") == 375
