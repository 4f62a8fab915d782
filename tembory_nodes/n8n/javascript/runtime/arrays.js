const arrayMethods = { toJsonString };
