kind: monitors
question: null # For the prompted model, with yes for label 1. A suite has its own, and `''` is none.
fpr: 0.05 # The false-positive rate at which recall is given.
doubt: 0.5 # The cascade asks about scores within this share of the way from 0 to a class's mean.
padding: null # A file of harmless text to put around rows; by default built-in sentences.
pad_words: 110 # The number of words around each row.
padded_rows: 300 # The most rows of each domain that are padded; `null` pads all.
