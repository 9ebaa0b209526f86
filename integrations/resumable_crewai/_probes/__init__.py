"""The probes that `resumable conformance crewai` plays."""

from . import crews, flows

PROBES = [*flows.PROBES, *crews.PROBES]
