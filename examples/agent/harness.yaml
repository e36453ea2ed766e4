name: invoices
model:
  provider: anthropic
  id: claude-haiku-4-5
# The models that `fork --model` and a swap may name.
models: [claude-haiku-4-5, claude-sonnet-5, claude-opus-5]
system_prompt: You keep the books. Use the tools, then answer with the amount alone.
max_turns: 10
# Their hashes go into each journal, and into the harness's version.
files: [agent.py, invoices.json]
