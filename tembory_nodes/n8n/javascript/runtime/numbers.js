const numberMethods = {}, booleanMethods = {};
