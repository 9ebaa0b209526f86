"""The LangGraph integration. Switch it on with `resumable.patch("langgraph")`."""

from resumable._seam import Integration

integration = Integration(
    name="langgraph",
    tested={"langgraph": ("1.0.10", "1.3.6")},
    hooks="resumable_langgraph._hooks:hooks",
    probes="resumable_langgraph._probes",
)
