methods: [ledoit_wolf]
