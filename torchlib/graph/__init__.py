"""The builder: typed values, sizes, folding and legalisation. It knows no runtime."""
