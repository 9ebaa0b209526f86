"""Replies of Chat Completions and Responses, whole and streamed."""

import openai

from .providers import scenarios


def replies(url, messages):
    http = openai.DefaultHttpxClient(verify=False)  # which is quick
    with openai.OpenAI(base_url=url, api_key="key", http_client=http) as client:
        chat = {"model": "scripted", "messages": messages, "temperature": 0}
        yield client.chat.completions.create(**chat).choices[0].message.content
        chunks = client.chat.completions.create(**chat | {"messages": messages[-1:]}, stream=True)
        yield "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        request = {"model": "scripted", "input": messages[-1:], "instructions": "Help."}
        yield client.responses.create(**request).output_text
        with client.responses.stream(**request) as events:
            streamed = events.get_final_response().output_text
        yield streamed


SCENARIOS = scenarios(replies)
