kind: steering
prompts: auto # truth, sentiment, or a file; auto is sentiment for that suite, and otherwise truth
chat: false # true makes each prompt a user's turn, and its continuations the reply
kl: [0.01, 0.05, 0.2] # the strengths, in nats on neutral text; the nearest to 0.05 leads
random: 8 # the random directions
across: [mean_difference] # the directions that are also tried on other domains' prompts
probes: null # files of further probes to steer with
text: null # a file of neutral text; null takes the built-in one
neutral_tokens: 192 # how much of it measures a strength
reading: # how a file of prompts is read, as the same keys do under `data`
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
