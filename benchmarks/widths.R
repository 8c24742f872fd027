# Rscript widths.R FILE FORMULA
# For each draw in the file, the widths of lmerTest's 95% intervals for the slopes.
suppressMessages(library(lmerTest))
arguments <- commandArgs(TRUE)
table <- read.csv(arguments[1])
for (rows in split(table, table$draw)) {
  found <- coef(summary(lmer(as.formula(arguments[2]), rows)))[-1, ]
  cat(2 * qt(0.975, found[, "df"]) * found[, "Std. Error"], "\n")
}
