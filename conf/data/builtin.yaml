suite: builtin
