"""Replies of Messages, whole and streamed."""

import anthropic

from .providers import scenarios


def replies(url, messages):
    http = anthropic.DefaultHttpxClient(verify=False)  # which is quick
    with anthropic.Anthropic(base_url=url, api_key="key", http_client=http) as client:
        request = {"model": "scripted", "max_tokens": 99, "system": "Help."}
        yield client.messages.create(**request, messages=messages).content[0].text
        with client.messages.stream(**request, messages=messages[-1:]) as events:
            streamed = events.get_final_text()
        yield streamed


SCENARIOS = scenarios(replies)
