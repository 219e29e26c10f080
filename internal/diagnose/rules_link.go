package diagnose

var linkRules []rule
