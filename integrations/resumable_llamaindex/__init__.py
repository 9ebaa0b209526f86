"""The LlamaIndex integration. Switch it on with `resumable.patch("llamaindex")`."""

from resumable._seam import Integration

integration = Integration(
    name="llamaindex",
    tested={"llama-index-workflows": ("2.26.1", "2.26.1")},
    hooks="resumable_llamaindex._hooks:hooks",
    probes="resumable_llamaindex._probes",
)
