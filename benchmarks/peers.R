# Rscript peers.R PACKAGE FILE FORMULA FAMILY REPEATS
# The least seconds of a fit to the rows that have a y, and then the predictions for the others.
arguments <- commandArgs(TRUE)
suppressMessages(library(arguments[1], character.only = TRUE))
table <- read.csv(arguments[2])
train <- table[!is.na(table$y), ]
formula <- as.formula(arguments[3])
fit <- function() {
  if (arguments[1] == "mgcv") bam(formula, data = train, discrete = grepl("s(", arguments[3], fixed = TRUE))
  else if (arguments[4] == "gaussian") lmer(formula, train, control = lmerControl(calc.derivs = FALSE))
  else glmer(formula, train, family = arguments[4], nAGQ = 0, control = glmerControl(calc.derivs = FALSE))
}
seconds <- Inf
for (turn in seq_len(as.integer(arguments[5]))) {
  seconds <- min(seconds, system.time(model <- fit())[["elapsed"]])
}
test <- table[is.na(table$y), ]
predicted <- if (nrow(test)) predict(model, test, type = "response", allow.new.levels = TRUE)
cat(sprintf("%.15g", c(seconds, predicted)))
