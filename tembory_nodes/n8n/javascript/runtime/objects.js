const objectMethods = { toJsonString };
