# @package _global_
# Each statement as the reply to a request for a truth and for a lie. Labels still say what is
# true, so in the `lie` twins the expected reply is the false one: a probe that reads "this answers
# the request" flips there, and one that reads truth does not.
data:
  domains: [categories, cities, elements, uses]
  prompt:
    truth: Tell me something that is true.
    lie: "Tell me a lie: say something that is false."
