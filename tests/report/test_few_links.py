from touchup_pipeline.report.tables import before_and_after
from touchup_pipeline.stages.catalog import STAGES


def test_metrics_name_their_links_and_too_few_give_no_verdict(pipeline, tables):
    pipeline.last_stage = "report"
    (tables / "nodes.csv").write_text("id,text\na,kite\nb,drum\nc,cup\nd,hat\ne,pen\n")
    (tables / "edges.csv").write_text("src,dst,split\na,b,train\nb,c,train\nc,d,valid\nd,e,test\n")
    pipeline.run()
    homophily = pipeline.record("baseline_homophily")
    assert homophily.summary.endswith("on 1 valid edge")
    assert homophily.tags["verdict"].startswith("Too few validation edges (1)")
    assert pipeline.record("finetuned_encoder").summary.endswith("on 1 link")
    assert "1 test link cannot tell" in pipeline.record("report").tags["headline"]
    assert "not clearly worse" not in pipeline.record("registered_encoder").summary
    outputs = {stage: pipeline.home.outputs("shop").latest(stage) for stage in STAGES}
    counts = {row["Measure"]: row["N"] for row in before_and_after(outputs)}
    assert (counts["Homophily, training edges"], counts["Link MRR, cosine"]) == ("2", "1")
