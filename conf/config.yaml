# Any key can be overridden on the command line, and commas sweep it. The comments here and in the
# presets become docs/reference/settings.md.
defaults:
  - _self_
  - study: transfer
  - model: smollm2-360m-instruct
  - data: builtin
  - probe: logistic
  - covariance: all
  - experiment: null

name: null # Names the study's folder and its sweep; by default the experiment or the study does.
seed: 0 # Seeds splits, folds and resampling.

layers: auto # Up to four from 45% to 70% of the depth; `all`; or a list: `[6,8]`, `[50%,70%]`.
pooling: last # `last` token or `mean`; `window` and `attention` find a passage in a long row.
window: 10 # The number of tokens that `window` and `attention` read together.
protocol: held_out # `in_sample` scores the training rows instead, and is optimistic.
splits: 3 # How often each domain is split into a training half and a test half.

model:
  name: ??? # A Hugging Face Hub id or a folder. The model's preset sets it.
  revision: main # A branch, tag or commit on the Hub.
  base: null # The base model of a LoRA adapter, in place of the one that the adapter names.
  base_revision: null # The revision of that base model.
  tokenizer: null # For a folder without a tokeniser, the model whose tokeniser it takes.
  chat_template: null # Replaces the model's own: another model's name, a Jinja file, or `none`.
  states: null # A folder of states that vLLM saved, which are read in place of running the model.
  state_layers: null # The layers that those files hold; by default the ones that are asked for.
  dtype: auto # `float32`, `bfloat16` or `float16`; `auto` is bfloat16 where hardware has it.
  device: auto # `cpu`, `mps`, `cuda` or `cuda:N`; `auto` takes all free GPUs, or MPS, or the CPU.
  trust_remote_code: false # Whether to run the code in the model's repository.
  prefix_tree: true # Whether to compute shared prefixes once, wherever that is exact.
  batch_tokens: auto # Tokens in a pass; `auto` is 1024 on a CPU, and follows a GPU's free memory.
  max_tokens: 2048 # A study refuses a longer row. `score` reads one in pieces of this length.
  shards: 1 # The number of extraction jobs that share the domains.

data:
  suite: builtin # The preset's name. Choose a suite with `data=`.
  path: null # A file, folder or glob of your own text or activations, or `hf://OWNER/NAME`.
  files: null # In place of a path, a list of files with settings of their own.
  harmless: null # A file of long rows that `window` and `attention` also learn to pass.
  mirror: null # A folder with copies of a suite's files, so that nothing is downloaded.
  domains: null # A list of the domains to use; by default all.
  families: null # Twins that their names do not reveal, as in `{negated:plain}`.
  max_rows: null # The most rows of a domain, in whole groups. The public suites set 1000.
  even_classes: false # Whether to keep as many rows of one label as of the other.
  prompt: null # A user's turn, to which each text is the reply. `{a:…,b:…}` makes twin domains.
  pooled_part: null # `answer`, `reasoning` or `both`; by default a reply's content as written.
  find_groups: true # Whether to group rows that share a context, and near-duplicates.

  text_column: null # The column of the text or the chat. Every column is detected unless set.
  label_column: null # The column of the label, or a list of flags, of which any makes it 1.
  group_column: null # The column of the group, or a list, whose values count in any order.
  domain_column: null # A column that divides the file into domains.
  span_column: null # The column that says which part of the text is pooled.
  true_column: null # In a row with two texts, the one with label 1.
  false_column: null # In such a row, the one with label 0.
  prompt_column: null # The column, or list of columns, that the text replies to.
  system_column: null # The column of a chat's system prompt.
  reasoning_column: null # Never detected, since it may justify the label; `''` drops all reasoning.
  tools_column: null # The column of the tools that were on offer.
  id_column: null # The column that names a row in outputs, and matches it in `data.join`.
  conversation_column: null # Where each row is a turn, the column that names its chat.
  join: null # A file, or a list of files, whose columns are added to the rows.
  columns: null # The names of the columns, in order, for a file without a header.
  positive_label: null # What becomes label 1: a value, a list, or a range such as `4..5` or `..-1`.
  negative_label: null # What becomes label 0, in the same way.
  sheet: null # The only sheet of a workbook to read.
  encoding: null # A Python codec, such as `cp1251`. A byte-order mark overrides it.
  separator: null # One character, or `tab`, `comma`, `semicolon`, `pipe` or `space`.
  quotes: null # `false` reads quotes as part of the text, and `true` as enclosing cells.
  trim: null # `false` keeps the spaces around a text, which can move its last token.
  transcripts: null # `true` reads every transcript as a chat, and `false` keeps all text as it is.
  subset: null # The configuration of a Hugging Face data set.
  split: null # Its split. As domains, several splits would make transfer look perfect.

covariance:
  scopes: [total, within] # Centre on the domain's mean, or on each class's. The first leads.
  shrinkage: 0.1 # The amount for the estimator `shrunk`.
  rank: 10 # The number of directions that the estimator `low_rank` keeps.

tracking:
  enabled: true # Whether to log to MLflow.
  uri: null # An MLflow server; by default `results/mlflow.db`.
  experiment: null # MLflow's experiment; by default the kind of study.
