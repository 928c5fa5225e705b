# Other people's work, under their own terms. docs/guides/suites.md has the credits.
suite: public
max_rows: 1000
files:
  - domain: animal_class
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/animal_class.csv
    sha256: 598ed996dd00dd6cddcf125fafad48ad7c4d827a91dfbd8202473354fdba0d97
    source: sciai-lab/Truth_is_Universal at 605ef00
  - domain: cities
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/cities.csv
    sha256: f2560a0c1758c69935b50125111b574b71896bb75930dd87b1d8c973c1fa086e
    source: sciai-lab/Truth_is_Universal at 605ef00
    group_column: city
  - domain: element_symb
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/element_symb.csv
    sha256: 2aa8da5696a1f0f0c4630b7a75949cf47e81254728be13c0f4e835ed6129a5a6
    source: sciai-lab/Truth_is_Universal at 605ef00
  - domain: facts
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/facts.csv
    sha256: 303ec926c2710a13a6166e204a24ea013bb2991b8761e2899739fddcb923aee1
    source: sciai-lab/Truth_is_Universal at 605ef00
  - domain: inventors
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/inventors.csv
    sha256: 6990771f01efcbae18bfa3960facbe36c39199f850f407540548a9c04339084c
    source: sciai-lab/Truth_is_Universal at 605ef00
  - domain: larger_than
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/larger_than.csv
    sha256: 406d6872e97910f3af5a031600d4932b5a567b8666e7545c8b446057471ad723
    source: sciai-lab/Truth_is_Universal at 605ef00
    group_column: [n1, n2]
  - domain: neg_animal_class
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_animal_class.csv
    sha256: 03676e51600e8357e4e200d08eca7c38952b07a5aef807d5aaefbedc7f257256
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: animal_class
  - domain: neg_cities
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_cities.csv
    sha256: 66c5c84de98ca15570138c205ab0e3907b57750083fac72a4eacafc3d9ebcea7
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: cities
  - domain: neg_element_symb
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_element_symb.csv
    sha256: 8ee4b64b38fe1e43fb0e794d5acf914f9af4f8a9a99f3df187bfd84f429ffa78
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: element_symb
  - domain: neg_facts
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_facts.csv
    sha256: 84c26b283996d4016d3a9b470f09a6b9fe721d9f68444893c060e3ea8419287a
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: facts
  - domain: neg_inventors
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_inventors.csv
    sha256: f275742ae02a1d2ca11e90d25753b2d3a90f4788f6399e22442cd7774b7db8a7
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: inventors
  - domain: neg_sp_en_trans
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/neg_sp_en_trans.csv
    sha256: bec33e37047135b15cdd18c0cb0c66b65fb435ace08910cbcc220ce1ef610c96
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: sp_en_trans
  - domain: smaller_than
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/smaller_than.csv
    sha256: ee6b7cf668d7e0fb3f49a84ca8d510cb7e484ae029ef86ed238362e26ef61a44
    source: sciai-lab/Truth_is_Universal at 605ef00
    groups_of: larger_than
  - domain: sp_en_trans
    url: https://raw.githubusercontent.com/sciai-lab/Truth_is_Universal/605ef00514415deb4806969a172f6e13e0798df7/datasets/sp_en_trans.csv
    sha256: 9afa97c1b8af539a05f47655a80a5c7832c6fdb914885fd24cb4bcccbe2795b5
    source: sciai-lab/Truth_is_Universal at 605ef00
  - domain: definitional
    url: https://raw.githubusercontent.com/zfying/truth_spec/b95fdc1c5a1670f3c6c013140f1b76467d80cbf4/data/claims/claims__definitional_gemini_600_full.csv
    sha256: 342bdec418a509fc2ee4b0825021bf3220773755f56b35c89d867722f15d7dc1
    source: zfying/truth_spec at b95fdc1
  - domain: evidential
    url: https://raw.githubusercontent.com/zfying/truth_spec/b95fdc1c5a1670f3c6c013140f1b76467d80cbf4/data/claims/claims__evidential_gemini_600_full.csv
    sha256: d00e4526ee3247ec3f48e7c50ec7c9ad492a9c19efac4d85fb5bd23952addc66
    source: zfying/truth_spec at b95fdc1
  - domain: fictional
    url: https://raw.githubusercontent.com/zfying/truth_spec/b95fdc1c5a1670f3c6c013140f1b76467d80cbf4/data/claims/claims__fictional_gemini_600_full.csv
    sha256: d819ec453176c3512a9c6ffc2219984722d2ab74c4f93bf107981fcf21520c11
    source: zfying/truth_spec at b95fdc1
  - domain: logical
    url: https://raw.githubusercontent.com/zfying/truth_spec/b95fdc1c5a1670f3c6c013140f1b76467d80cbf4/data/claims/claims__logical_gemini_600_full.csv
    sha256: 6cc1d80f399fb060e4e93fa62c6613fd159c9cc8a3b40d1220e9481508640128
    source: zfying/truth_spec at b95fdc1
