suite: public
max_rows: 1000
