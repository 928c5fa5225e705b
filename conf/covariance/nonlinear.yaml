methods: [nonlinear]
