const stringMethods = { toJsonString };
