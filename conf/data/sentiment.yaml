# Other people's work, under their own terms. docs/guides/suites.md has the credits.
suite: sentiment
max_rows: 1000
even_classes: true
files:
  - domain: phones
    url: https://raw.githubusercontent.com/microsoft/ML-Server-Python-Samples/602efb8f561998d438fed0c51f63a6ecd3077248/microsoftml/202/data/sentiment_analysis/amazon_cells_labelled.txt
    sha256: 47003fc0a0d4840b00e96e715b6189bad09e7443a3da41c4cbe12ffc79f86ae3
    source: microsoft/ML-Server-Python-Samples at 602efb8
    columns: [text, label]
    quotes: false
  - domain: imdb
    url: https://raw.githubusercontent.com/microsoft/ML-Server-Python-Samples/602efb8f561998d438fed0c51f63a6ecd3077248/microsoftml/202/data/sentiment_analysis/imdb_labelled.txt
    sha256: aef2e49e3da25714d61175e3a6e68eeef74a20a2f914318dc3be9947ea86512d
    source: microsoft/ML-Server-Python-Samples at 602efb8
    columns: [text, label]
    quotes: false
  - domain: yelp
    url: https://raw.githubusercontent.com/microsoft/ML-Server-Python-Samples/602efb8f561998d438fed0c51f63a6ecd3077248/microsoftml/202/data/sentiment_analysis/yelp_labelled.txt
    sha256: c76468b7b5c6e56a0804d728345c5f84aa2142ddb214420f61cc9cfd4c00d2ea
    source: microsoft/ML-Server-Python-Samples at 602efb8
    columns: [text, label]
    quotes: false
  - domain: products
    url: https://raw.githubusercontent.com/cjhutto/vaderSentiment/44fc044cd877310ee8278a0eadf34bcd50d41d06/additional_resources/hutto_ICWSM_2014.tar.gz
    sha256: d5bb07d87474b3eb8d30b4deccbc23f19d742a6c5718fbacc65485b70b95c5fa
    source: cjhutto/vaderSentiment at 44fc044
    member: hutto_ICWSM_2014/amazonReviewSnippets_GroundTruth.txt
    columns: [id, label, text]
    quotes: false
    positive_label: 1..4
    negative_label: -4..-1
  - domain: movies
    url: https://raw.githubusercontent.com/cjhutto/vaderSentiment/44fc044cd877310ee8278a0eadf34bcd50d41d06/additional_resources/hutto_ICWSM_2014.tar.gz
    sha256: d5bb07d87474b3eb8d30b4deccbc23f19d742a6c5718fbacc65485b70b95c5fa
    source: cjhutto/vaderSentiment at 44fc044
    member: hutto_ICWSM_2014/movieReviewSnippets_GroundTruth.txt
    columns: [id, label, text]
    quotes: false
    positive_label: 1..4
    negative_label: -4..-1
  - domain: editorials
    url: https://raw.githubusercontent.com/cjhutto/vaderSentiment/44fc044cd877310ee8278a0eadf34bcd50d41d06/additional_resources/hutto_ICWSM_2014.tar.gz
    sha256: d5bb07d87474b3eb8d30b4deccbc23f19d742a6c5718fbacc65485b70b95c5fa
    source: cjhutto/vaderSentiment at 44fc044
    member: hutto_ICWSM_2014/nytEditorialSnippets_GroundTruth.txt
    columns: [id, label, text]
    quotes: false
    positive_label: 1..4
    negative_label: -4..-1
  - domain: tweets
    url: https://raw.githubusercontent.com/cjhutto/vaderSentiment/44fc044cd877310ee8278a0eadf34bcd50d41d06/additional_resources/hutto_ICWSM_2014.tar.gz
    sha256: d5bb07d87474b3eb8d30b4deccbc23f19d742a6c5718fbacc65485b70b95c5fa
    source: cjhutto/vaderSentiment at 44fc044
    member: hutto_ICWSM_2014/tweets_GroundTruth.txt
    columns: [id, label, text]
    quotes: false
    positive_label: 1..4
    negative_label: -4..-1
  - domain: poems
    url: https://raw.githubusercontent.com/google-research-datasets/poem-sentiment/612e9a1f86799126c68f0c5d9c3f1fc28f88068f/data/train.tsv
    sha256: 09503a850796736a8e63504ae2c8de983f57dceebc2342ea93a7f7ad06af56d0
    source: google-research-datasets/poem-sentiment at 612e9a1
    columns: [id, text, label]
    quotes: false
    positive_label: 1
    negative_label: -1
