kind: steering
prompts: auto # `truth`, `sentiment` or a path; `auto` is `sentiment` for that suite, else `truth`.
chat: false # Whether each prompt is a user's turn, and its continuations the reply.
kl: [0.01, 0.05, 0.2] # The strengths, in nats on neutral text. The nearest to 0.05 leads.
random: 8 # The number of random directions.
across: [mean_difference] # The directions that are also tried on other domains' prompts.
probes: null # Files of further probes, each of which is tried on all prompts as w and as Σw.
text: null # A file of neutral text; by default about 600 model-written tokens.
neutral_tokens: 192 # How much of that text measures a strength, up to 4096.
reading: # How a file of prompts is read. These keys work as they do under `data`.
  prompt_column: null
  true_column: null
  false_column: null
  domain_column: null
  system_column: null
  columns: null
  sheet: null
  encoding: null
  separator: null
  quotes: null
  subset: null
  split: null
