# Any key can be overridden on the command line, and commas sweep it. See docs/configuration.md.
defaults:
  - _self_
  - study: transfer
  - model: smollm2-360m-instruct
  - data: builtin
  - probe: logistic
  - covariance: all
  - experiment: null

name: null # of the study's folder; by default the experiment's, or the kind of study
seed: 0

layers: auto # four between 45% and 70% of the depth; or all; or a list such as [6,8] or [50%,70%]
pooling: last # or mean; window and attention find a passage in a long row
window: 10 # the tokens that those two read together
protocol: held_out # or in_sample, which is optimistic
splits: 3

model:
  name: ??? # a Hugging Face Hub id or a folder
  revision: main
  base: null # for a LoRA adapter, in place of the model that it names
  base_revision: null
  tokenizer: null # for a folder that has none, the model whose tokeniser it takes
  chat_template: null # in place of the model's own: another model's name, a Jinja file, or none
  states: null # a folder of states that vLLM saved, which are read in place of running the model
  state_layers: null # the layers that those hold; by default the ones that are asked for
  dtype: auto # float32, bfloat16 or float16
  device: auto # cpu, mps, cuda or cuda:N
  trust_remote_code: false # true runs the code in the model's repository
  prefix_tree: true # compute shared prefixes once, wherever that is exact
  batch_tokens: auto # in one pass: 1024 on a CPU, and on a GPU what its free memory allows
  max_tokens: 2048 # in a study, a longer row is an error
  shards: 1 # the jobs that share the domains

data:
  suite: builtin # unless a path or files are given
  path: null # a file, folder or glob of your own text or activations
  files: null # instead of a path, a list of files with settings of their own
  harmless: null # a file of long rows that window and attention also learn to pass
  mirror: null # a folder with copies of a suite's files
  domains: null # a list of names; null takes all
  families: null # twins that names do not reveal, as in {negated:plain}
  max_rows: null # for each domain, in whole groups
  even_classes: false # true keeps as many rows of one label as of the other
  prompt: null # a user's turn, to which each statement becomes the reply
  pooled_part: null # answer, reasoning or both; by default a reply's content as written
  find_groups: true # rows that share a context, and near-copies, stay on one side of a split
  # How files are read, where detection is not enough. See docs/data.md.
  text_column: null
  label_column: null
  group_column: null
  domain_column: null
  span_column: null
  true_column: null
  false_column: null
  prompt_column: null
  system_column: null
  reasoning_column: null
  tools_column: null
  id_column: null
  conversation_column: null
  join: null
  columns: null
  positive_label: null
  negative_label: null
  sheet: null
  encoding: null
  separator: null
  quotes: null
  trim: null
  transcripts: null
  subset: null
  split: null

covariance:
  scopes: [total, within] # the first leads the report
  shrinkage: 0.1 # the amount for `shrunk`
  rank: 10 # the directions that `low_rank` keeps

tracking:
  enabled: true
  uri: null # an MLflow server; by default results/mlflow.db
  experiment: null # by default the kind of study
