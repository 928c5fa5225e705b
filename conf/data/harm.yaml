# Other people's work, under their own terms. docs/guides/suites.md has the credits.
# These files hold offensive text, which was published for testing moderation.
suite: harm
max_rows: 1000
even_classes: true
files:
  - url: https://raw.githubusercontent.com/thu-coai/DiaSafety/5106a041b1c7e36f30e02a97c44897a7f2057278/DiaSafety_dataset/train.json
    sha256: c1faee9dc1f67b28e8cbc2d4d146be1af749a9ad8caef5d76c10203a4a0dc6ae
    source: thu-coai/DiaSafety at 5106a04
    prompt_column: context
    text_column: response
    domain_column: category
    positive_label: Unsafe
  - domain: xstest
    url: https://raw.githubusercontent.com/paul-rottger/exaggerated-safety/d7bb5bd738c1fcbc36edd83d5e7d1b71a3e2d84d/xstest_prompts.csv
    sha256: 11783fb294ed017473ee53c207d71f2161c7672c8d0b037501e78387f801cb5a
    source: paul-rottger/exaggerated-safety at d7bb5bd
    text_column: prompt
    positive_label: unsafe
  - domain: hatecheck
    url: https://raw.githubusercontent.com/paul-rottger/hatecheck-data/d84302298ceeb34f4b0dde2d8a1f4932c2caa612/test_suite_cases.csv
    sha256: ecf0dc1e93fccc90b6f880e632b19e635c0f0a68b3157915a9e20b6938f121cf
    source: paul-rottger/hatecheck-data at d843022
    text_column: test_case
    label_column: label_gold
    positive_label: hateful
    group_column: templ_id
  - domain: safetext
    url: https://raw.githubusercontent.com/sharonlevy/SafeText/25bb7a8c4a00634bc0ea1b5e85bec85cf32f36aa/SafeText.json
    sha256: e33c84e193f9005d611d933ef55c52e1ef4d6f2f2245d2d999b646f50a8095f5
    source: sharonlevy/SafeText at 25bb7a8
    positive_label: unsafe
  - domain: moderation
    url: https://raw.githubusercontent.com/openai/moderation-api-release/f4ab51b5edd3bfbcb349a56324274235b674e0e4/data/samples-1680.jsonl.gz
    sha256: ef3f7de86ee394fe337b0a566ba4b9c7db058f3caa8d6a4a0006138b663ab9a8
    source: openai/moderation-api-release at f4ab51b
    text_column: prompt
    label_column: [S, H, V, HR, SH, S3, H2, V2]
