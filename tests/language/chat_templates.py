"""Small chat templates with the habits of well-known ones. Tags mark what the model writes."""

_CALLS = """\
{% for call in m.tool_calls or [] %}
{{- '\\n<call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson + '}</call>' }}
{%- endfor %}"""

# It trims, writes one call and no text beside it, quotes results, and has tools in a question.
LLAMA_3 = """\
{{- bos_token }}<|head|>system<|body|>Today is Monday.
{%- if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}<|eot|>
{%- for m in messages if m.role in ('user', 'assistant', 'tool') %}
{{- '<|head|>' + m.role + '<|body|>\\n\\n' }}
{%- if m.role == 'assistant' %}{% generation %}
{%- if 'tool_calls' not in m %}{{ m.content | trim }}
{%- elif m.tool_calls | length > 1 %}{{ raise_exception('one call at a time') }}
{%- else %}{{ m.tool_calls[0].function.name }}{{ m.tool_calls[0].function.arguments | tojson }}
{%- endif %}<|eot|>{% endgeneration %}
{%- elif m.role == 'tool' %}{{ m.content | tojson }}<|eot|>
{%- else %}{% if loop.first and tools %}{{ tools | tojson(indent=4) }}{% endif %}
{{- m.content | trim }}<|eot|>
{%- endif %}{% endfor %}
{%- if add_generation_prompt %}{{ '<|head|>assistant<|body|>\\n\\n' }}{% endif %}"""

# It has a system prompt of its own, passes over other roles, and joins results in a user's turn.
_QWEN = """\
{{- '<|open|>system\\n' }}
{{- messages[0].content if messages[0].role == 'system' else 'You help.' }}
{%- for tool in tools or [] %}{{ '\\n' + tool | tojson }}{% endfor %}{{ '<|eot|>\\n' }}
{%- set last = namespace(question=0) %}
{%- for m in messages %}{% if m.role == 'user' %}{% set last.question = loop.index %}{% endif %}
{%- endfor %}
{%- for m in messages %}
{%- if m.role == 'user' %}{{ '<|open|>user\\n' + m.content + '<|eot|>\\n' }}
{%- elif m.role == 'assistant' %}{{ '<|open|>assistant\\n' }}
{%- generation %}ANSWER CALLS<|eot|>{% endgeneration %}{{ '\\n' }}
{%- elif m.role == 'tool' %}
{%- if loop.previtem.role != 'tool' %}<|open|>user{% endif %}
{{- '\\n<result>' + m.content + '</result>' }}
{%- if loop.last or loop.nextitem.role != 'tool' %}{{ '<|eot|>\\n' }}{% endif %}
{%- endif %}{% endfor %}
{%- if add_generation_prompt %}{{ '<|open|>assistant\\n' }}{% endif %}""".replace(" CALLS", _CALLS)
QWEN_2_5 = _QWEN.replace("ANSWER", "{{ m.content }}")

# It keeps reasoning, from a field or from the text, only after the last question.
QWEN_3 = _QWEN.replace(
    "ANSWER",
    """\
{%- set parts = m.content.split('</think>') %}
{%- set thought = m.reasoning_content or (parts[0].split('<think>')[-1] if parts[1:] else '') %}
{%- if loop.index > last.question and (thought or loop.last) %}
{{- '<think>\\n' + thought.strip('\\n') + '\\n</think>\\n\\n' }}
{%- endif %}{{ parts[-1].lstrip('\\n') }}""",
)

# It has no generation prompt, and moves the system prompt and the tools to the last question.
MISTRAL = """\
{{- bos_token }}
{%- set questions = messages | selectattr('role', 'eq', 'user') | list %}
{%- set seen = namespace(questions=0) %}
{%- for m in messages %}
{%- if m.role == 'user' %}{% set seen.questions = seen.questions + 1 %}
{%- set is_last = seen.questions == questions | length %}
{%- if is_last and tools %}[TOOLS]{{ tools | tojson }}[/TOOLS]{% endif %}[INST]
{%- if is_last and messages[0].role == 'system' %}{{ messages[0].content + '\\n\\n' }}{% endif %}
{{- m.content }}[/INST]
{%- elif m.role == 'assistant' %}{% generation %}
{%- if m.tool_calls %}[CALLS]
{%- for call in m.tool_calls %}{{ call.function | tojson }}{{ call.id }}{% endfor %}
{%- else %}{{ ' ' + m.content | trim }}{% endif %}{{ eos_token }}{% endgeneration %}
{%- elif m.role == 'tool' %}[RESULT]{{ m.content }}, for {{ m.tool_call_id }}[/RESULT]
{%- elif m.role != 'system' %}{{ raise_exception('unknown role') }}
{%- endif %}{% endfor %}"""

# It has no tools, renames the assistant, and puts the system prompt in the first question.
GEMMA = """\
{{- bos_token }}
{%- set system = messages[0].content + '\\n\\n' if messages[0].role == 'system' else '' %}
{%- for m in messages[1 if system else 0:] %}
{%- if (m.role == 'user') != (loop.index is odd) %}{{ raise_exception('alternate') }}{% endif %}
{%- if m.role == 'user' %}
{{- '<|open|>user\\n' + (system if loop.first else '') + m.content | trim + '<|eot|>\\n' }}
{%- else %}{{ '<|open|>model\\n' }}
{%- generation %}{{ m.content | trim }}<|eot|>{% endgeneration %}{{ '\\n' }}
{%- endif %}{% endfor %}
{%- if add_generation_prompt %}{{ '<|open|>model\\n' }}{% endif %}"""

# A turn has channels and one of three endings. It writes only the first call, takes the text beside
# it for reasoning, drops reasoning once an answer follows, and names the call above its result.
GPT_OSS = """\
{%- set first = messages[0] %}<|open|>developer<|body|>
{%- if first.role in ('system', 'developer') %}{{ first.content }}{% endif %}
{%- for tool in tools or [] %}// {{ tool.function.description }} {{ tool.function.name }}
{%- endfor %}<|eot|>
{%- set seen = namespace(answer=0, name='') %}
{%- for m in messages %}
{%- if m.role == 'assistant' and not m.tool_calls %}{% set seen.answer = loop.index %}{% endif %}
{%- endfor %}
{%- for m in messages %}
{%- if m.role == 'user' %}<|open|>user<|body|>{{ m.content }}<|eot|>
{%- elif m.role == 'tool' %}<|open|>{{ seen.name }}<|body|>{{ m.content | tojson }}<|eot|>
{%- elif m.role == 'assistant' %}<|open|>assistant{% generation %}
{%- set thought = m.thinking or (m.content if m.tool_calls else '') %}
{%- if thought and (loop.last or loop.index > seen.answer) %}
{{- '<|head|>analysis<|body|>' + thought + '<|eot|><|open|>assistant' }}
{%- endif %}
{%- if m.tool_calls %}{% set seen.name = m.tool_calls[0].function.name %}
{{- ' to=' + seen.name }}<|body|>{{ m.tool_calls[0].function.arguments | tojson }}<|call|>
{%- else %}<|head|>final<|body|>{{ m.content + (eos_token if loop.last else '<|eot|>') }}
{%- endif %}{% endgeneration %}
{%- endif %}{% endfor %}
{%- if add_generation_prompt %}<|open|>assistant{% endif %}"""

TEMPLATES = {
    "llama3": LLAMA_3,
    "qwen2.5": QWEN_2_5,
    "qwen3": QWEN_3,
    "mistral": MISTRAL,
    "gemma": GEMMA,
    "gpt-oss": GPT_OSS,
}
