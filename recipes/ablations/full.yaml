# The recipe as it is: the row that the others are compared with.
{}
