"""The tables, figures and theorems of Jeon and Park (2020), regenerated with hsfd."""
